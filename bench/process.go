package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/procfs"

	"github.com/pgdue/pgdue/bench/job"
)

// A process is one whose use of the machine can be read.
type process struct {
	t    *trial
	proc procfs.Proc
}

// start runs a worker until the trial ends. The trial fails if it exits, or after -timeout.
func (t *trial) start(j job.Job, env ...string) process {
	return t.startFor(t.lab.timeout, j, env...)
}

func (t *trial) startFor(limit time.Duration, j job.Job, env ...string) process {
	cmd := t.command(t.system.command, j, env...)
	logFile, err := os.CreateTemp(t.lab.dir, "log-")
	t.check(err)
	cmd.Stdout, cmd.Stderr = logFile, logFile
	t.check(cmd.Start())

	overdue := time.AfterFunc(limit, func() {
		t.cancel(fmt.Errorf("not finished after %s: see -timeout\n%s", limit, tail(logFile.Name())))
	})
	var running sync.WaitGroup
	running.Go(func() {
		err := cmp.Or(cmd.Wait(), os.ErrProcessDone)
		t.cancel(fmt.Errorf("the worker exited: %w\n%s", err, tail(logFile.Name())))
	})
	t.later(func() {
		overdue.Stop()
		running.Wait() // The end of the trial's context has killed it.
		_ = logFile.Close()
	})
	return t.process(cmd.Process.Pid)
}

func (t *trial) process(pid int) process {
	proc, err := procfs.NewProc(pid)
	t.check(err)
	return process{t, proc}
}

func (t *trial) migrate() {
	switch t.system.id {
	case bare.id:
	case pgdue.id:
		t.runToEnd("pgdue", "migrate", "up")
	default:
		t.output(t.command(t.system.command, job.Job{Migrate: true}))
	}
}

// runToEnd runs a command on the trial's database, and returns what it printed.
func (t *trial) runToEnd(words ...string) []byte { return t.output(t.command(words, job.Job{})) }

func (t *trial) output(cmd *exec.Cmd) []byte {
	printed, err := cmd.CombinedOutput()
	if err != nil {
		t.check(fmt.Errorf("%s: %w\n%.2000s", cmd, err, printed))
	}
	return printed
}

func (t *trial) command(words []string, j job.Job, env ...string) *exec.Cmd {
	j.DatabaseURL = cmp.Or(j.DatabaseURL, t.lab.url(t.database, ""))
	j.Secret = job.Secret
	encoded, err := json.Marshal(j) //nolint:gosec // The secret guards nothing.
	t.check(err)
	cmd := exec.CommandContext(t.ctx, t.lab.programs[words[0]], words[1:]...)
	inherited := slices.DeleteFunc(os.Environ(), func(pair string) bool {
		return strings.HasPrefix(pair, "PGDUE_") || strings.HasPrefix(pair, "OTEL_")
	})
	cmd.Env = slices.Concat(inherited, []string{
		job.Variable + "=" + string(encoded),
		"DATABASE_URL=" + j.DatabaseURL,
		"PGDUE_LISTEN=127.0.0.1:0",
		"PGDUE_SECRET_BENCH=whsec_" + job.Secret,
	}, env)
	return cmd
}

func tail(path string) []byte {
	text, _ := os.ReadFile(path)
	return text[max(0, len(text)-2000):]
}

// megabytes returns the resident memory now, and the most that there has been.
func (p process) megabytes() (now, peak float64) {
	status, err := p.proc.NewStatus()
	p.t.check(err)
	return float64(status.VmRSS) / 1e6, float64(status.VmHWM) / 1e6
}

func (p process) cpuSeconds() float64 {
	stat, err := p.proc.Stat()
	p.t.check(err)
	return stat.CPUTime()
}
