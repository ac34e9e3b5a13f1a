package main

import (
	"bytes"
	"io/fs"
	"os"
	"testing"
)

func TestMigrationMatchesItsSources(t *testing.T) {
	root := os.DirFS("../..")
	want, err := generate(root)
	if err != nil {
		t.Fatal(err)
	}
	got, err := fs.ReadFile(root, output)
	if err != nil {
		t.Fatal(err)
	}
	if !bytes.Equal(got, want) {
		t.Errorf("sql/%s is stale; run: go generate ./sql/", output)
	}
}
