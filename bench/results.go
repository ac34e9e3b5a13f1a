package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"runtime"
	"time"

	"github.com/prometheus/procfs"
)

// results holds the latest samples by scenario and then by series.
type results map[string]map[string]*result

type result struct {
	setting
	Samples map[string]samples `json:"samples"`
}

// A setting is where, when and on what some samples were taken.
type setting struct {
	Date     string            `json:"date"`
	Machine  string            `json:"machine"`
	Server   string            `json:"server"`
	Versions map[string]string `json:"versions"`
	Scale    float64           `json:"scale"`
}

func describeMachine() (setting, error) {
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return setting{}, fmt.Errorf("the benchmark needs Linux: %w", err)
	}
	cpus, err := proc.CPUInfo()
	if err != nil {
		return setting{}, err
	}
	ram, err := proc.Meminfo()
	if err != nil {
		return setting{}, err
	}
	return setting{
		Date:     time.Now().UTC().Format(time.DateOnly),
		Machine:  fmt.Sprintf("%d cores (%s), %.0f GiB, Linux", runtime.NumCPU(), cpus[0].ModelName, float64(*ram.MemTotal)/(1<<20)),
		Versions: map[string]string{"Go": runtime.Version()},
	}, nil
}

func loadResults(path string) (results, error) {
	all := results{}
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return all, nil
	}
	if err == nil {
		err = json.Unmarshal(text, &all)
	}
	if err != nil {
		return nil, fmt.Errorf("-results %s: %w", path, err)
	}
	return all, nil
}

// merge replaces the series that were run, and keeps the rest. One that failed loses its old samples.
func (r results) merge(s scenario, measured map[string]*result) {
	if r[s.name] == nil {
		r[s.name] = map[string]*result{}
	}
	maps.Copy(r[s.name], measured)
	maps.DeleteFunc(r[s.name], func(_ string, res *result) bool { return res == nil })
}

func (r results) save(path string) error {
	text, err := json.MarshalIndent(r, "", " ")
	if err != nil {
		return err
	}
	return writeFile(path, string(text)+"\n")
}

func writeFile(path, text string) error {
	return os.WriteFile(path, []byte(text), 0o644) //nolint:gosec // These files are published.
}
