package scheduler

import (
	"context"
	"log/slog"
	"slices"
	"time"
)

// Observer is told what happens to tasks, for metrics. Its methods are called from many
// goroutines, and must be quick.
type Observer interface {
	// Ran says that so many tasks started this late, and took this long each. For work inside
	// the database the lateness is a sample's, and the time is a share of the batch's.
	Ran(handler string, tasks int, lateness, took time.Duration)
	// Settled says that so many tasks have had a change of state committed. The answer is an
	// outcome of due.history, or one of "failed", "fallback", "later" and "again".
	Settled(handler, answer string, tasks int)
}

type noObserver struct{}

func (noObserver) Ran(string, int, time.Duration, time.Duration) {}
func (noObserver) Settled(string, string, int)                   {}

// tally is the result of due._tally.
type tally struct {
	Answers []struct {
		Answer Answer `json:"answer"`
		Count  int    `json:"count"`
		// TaskID and Detail are those of one task with this answer.
		TaskID int64  `json:"task_id"`
		Detail string `json:"detail"`
	} `json:"answers"`
	// Lateness is in seconds.
	Lateness []float64 `json:"lateness"`
	Tasks    []Traced  `json:"tasks"`
}

func (t tally) has(answers ...Answer) bool {
	for _, a := range t.Answers {
		if slices.Contains(answers, a.Answer) {
			return true
		}
	}
	return false
}

// record logs and counts the tasks of one commit: a line for each answer, however many tasks had it.
func (r *runner) record(t tally, took time.Duration) {
	r.trace(t.Tasks, took)
	total := 0
	for _, a := range t.Answers {
		total += a.Count
		r.config.Observer.Settled(r.name, string(a.Answer), a.Count)
		level, message := slog.LevelDebug, "tasks settled"
		switch a.Answer {
		case AnswerFailed:
			level, message = slog.LevelInfo, "attempts failed, and will be retried"
		case answerFallback:
			level, message = slog.LevelWarn, "tasks were handed to the fallback"
		case AnswerDead:
			level, message = slog.LevelError, "tasks are dead"
		}
		r.log.Log(context.Background(), level, message,
			"handler", r.name, "answer", a.Answer, "tasks", a.Count, "task_id", a.TaskID, "detail", a.Detail)
	}
	for i, seconds := range t.Lateness {
		tasks := total*(i+1)/len(t.Lateness) - total*i/len(t.Lateness)
		lateness := time.Duration(min(seconds, 1e9) * float64(time.Second))
		r.config.Observer.Ran(r.name, tasks, lateness, took/time.Duration(total))
	}
}
