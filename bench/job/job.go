// Package job describes the work that the harness gives to a worker process.
package job

// Variable is the environment variable that holds a Job as JSON.
const Variable = "BENCH_JOB"

// Secret is the base64 key that signs every webhook of the benchmark.
const Secret = "YmVuY2htYXJrLW9ubHktc2lnbmluZy1rZXktMDAwMQ==" //nolint:gosec // It guards nothing.

// Tuning selects a peer's settings.
type Tuning string

// The settings that a peer can run with.
const (
	Throughput Tuning = "throughput" // Its best for draining a backlog.
	Latency    Tuning = "latency"    // Its best for starting a new task soon.
	Default    Tuning = "default"    // Its own polling, with enough workers to keep up.
)

// Job says what to do for each task. With neither SQL nor a URL, that is nothing.
type Job struct {
	DatabaseURL string `json:"databaseURL"`
	// Migrate asks the process to install its schema and exit.
	Migrate bool   `json:"migrate"`
	Tuning  Tuning `json:"tuning"`
	// One is a statement that takes one key. Where there is a URL, the task is delivered only
	// if the statement returns a row.
	One string `json:"one"`
	// Many is the same for an array of keys. It returns a column named key: the tasks to deliver
	// where there is a URL, and otherwise those that failed.
	Many string `json:"many"`
	URL  string `json:"url"`
	// InFlight is the most requests to have open at once.
	InFlight int `json:"inFlight"`
	// Batch is how many tasks to give to Many.
	Batch  int    `json:"batch"`
	Secret string `json:"secret"`
}
