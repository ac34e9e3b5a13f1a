package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

// build compiles and installs what the chosen scenarios run, and notes its versions.
func (l *lab) build(ctx context.Context, chosen []scenario) (err error) {
	needs := func(program string) bool {
		return slices.ContainsFunc(chosen, func(s scenario) bool {
			return slices.ContainsFunc(s.series, func(e series) bool { return slices.Contains(e.system.command, program) })
		})
	}
	l.programs = map[string]string{"pgdue": filepath.Join(l.dir, "pgdue"), "worker": filepath.Join(l.dir, "worker")}
	l.schemas = map[string]schema{}
	versions := l.setting.Versions

	if needs("pgdue") {
		if _, err := output(ctx, "..", "go", "build", "-o", l.programs["pgdue"], "."); err != nil {
			return err
		}
		migrations, err := output(ctx, ".", l.programs["pgdue"], "migrate", "sql")
		if err != nil {
			return err
		}
		tables, functions, _ := strings.Cut(migrations, "_functions.sql\n")
		l.schemas[pgdue.id] = schema{tables, functions}
		if versions[pgdue.name], err = output(ctx, ".", "git", "describe", "--always"); err != nil {
			return err
		}
	}
	if needs("worker") {
		if _, err := output(ctx, ".", "go", "build", "-o", l.programs["worker"], "./worker"); err != nil {
			return err
		}
		if versions[river.name], err = output(ctx, ".", "go", "list", "-m", "-f", "{{.Version}}", "github.com/riverqueue/river"); err != nil {
			return err
		}
	}
	if needs("node") {
		if err := l.installNodePeers(ctx); err != nil {
			return err
		}
	}
	for _, peer := range peers {
		l.schemas[peer.id] = schema{tables: versions[peer.name]}
	}
	return nil
}

func (l *lab) installNodePeers(ctx context.Context) error {
	node, err := findNode(ctx)
	if err != nil {
		return err
	}
	l.programs["node"] = node
	if l.setting.Versions["Node"], err = output(ctx, ".", node, "--version"); err != nil {
		return err
	}
	// npm runs on the first node that it finds.
	if err := os.Setenv("PATH", filepath.Dir(node)+string(os.PathListSeparator)+os.Getenv("PATH")); err != nil {
		return err
	}
	for _, command := range [][]string{{"install", "--no-audit", "--no-fund", "--prefer-offline"}, {"run", "check"}} {
		if _, err := output(ctx, "node", "npm", command...); err != nil {
			return err
		}
	}
	text, err := os.ReadFile("node/package.json")
	if err != nil {
		return err
	}
	var manifest struct{ Dependencies map[string]string }
	err = json.Unmarshal(text, &manifest)
	l.setting.Versions[graphile.name] = manifest.Dependencies["graphile-worker"]
	l.setting.Versions[pgboss.name] = manifest.Dependencies["pg-boss"]
	return err
}

// findNode returns a Node that runs TypeScript: the one on PATH, or else one from conda-forge.
func findNode(ctx context.Context) (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	prefix := filepath.Join(cache, "pgdue-bench", "node")
	cached := filepath.Join(prefix, "bin", "node")
	for _, node := range []string{"node", cached} {
		if runs, _ := output(ctx, ".", node, "-p", "Boolean(process.features.typescript)"); runs == "true" {
			return exec.LookPath(node)
		}
	}
	if _, err := output(ctx, ".", "micromamba", "create", "-y", "-p", prefix, "-c", "conda-forge", "nodejs=24"); err != nil {
		return "", fmt.Errorf("two peers need Node 22.18 or later: put it or micromamba on PATH: %w", err)
	}
	return cached, nil
}

// output runs a program in dir and returns what it printed.
func output(ctx context.Context, dir, program string, args ...string) (string, error) {
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir = dir
	printed, err := cmd.Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return "", fmt.Errorf("%s: %w\n%s%s", cmd, err, printed, exit.Stderr)
	}
	return strings.TrimSpace(string(printed)), err
}
