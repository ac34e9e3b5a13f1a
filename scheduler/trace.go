package scheduler

import "time"

// maxTracedSize keeps a reply that lists every task within the socket's buffers, so that a
// frozen daemon cannot keep the batch from committing.
const maxTracedSize = 200

// Traced is a task that was answered inside the database: by a cancel or a call, by its status
// check, or by expiry. Key and Detail are cut short.
type Traced struct {
	Handler string `json:"-"`
	TaskID  int64  `json:"id"`
	Key     string `json:"key"`
	// Attempt counts from 1.
	Attempt int `json:"attempt"`
	// Answer is one of the Answer constants, or "expired".
	Answer      Answer `json:"answer"`
	Detail      string `json:"detail"`
	Traceparent string `json:"traceparent"`
	// Start and End are those of the task's whole batch.
	Start, End time.Time `json:"-"`
}

func (s *session) traced() bool { return s.config.Trace != nil }

func (s *session) largestBatch() int {
	if s.traced() {
		return maxTracedSize
	}
	return maxSize
}

func (r *runner) trace(tasks []Traced, took time.Duration) {
	end := time.Now()
	for _, task := range tasks {
		task.Handler, task.Start, task.End = r.name, end.Add(-took), end
		r.config.Trace(task)
	}
}
