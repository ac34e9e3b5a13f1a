package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/rivermigrate"
	webhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/pgdue/pgdue/bench/job"
)

func runRiver(ctx context.Context, j job.Job) error {
	pool, err := openPool(ctx, j.DatabaseURL, 8)
	if err != nil {
		return err
	}
	defer pool.Close()
	if j.Migrate {
		migrator, err := rivermigrate.New(riverpgxv5.New(pool), nil)
		if err != nil {
			return err
		}
		_, err = migrator.Migrate(ctx, rivermigrate.DirectionUp, nil)
		return err
	}

	// A pool apart for the work, so that 2,000 workers do not queue ahead of River's own queries.
	workPool, err := openPool(ctx, j.DatabaseURL, 16)
	if err != nil {
		return err
	}
	defer workPool.Close()
	signer, err := webhooks.NewWebhook(j.Secret)
	if err != nil {
		return err
	}
	transport := &http.Transport{MaxConnsPerHost: j.InFlight, MaxIdleConnsPerHost: j.InFlight}
	config := &river.Config{
		Queues:  map[string]river.QueueConfig{river.QueueDefault: {MaxWorkers: 2000}},
		Workers: river.NewWorkers(),
		FetchCooldown: map[job.Tuning]time.Duration{
			job.Throughput: 2 * time.Millisecond,
			job.Latency:    river.FetchCooldownMin,
			job.Default:    river.FetchCooldownDefault,
		}[j.Tuning],
	}
	if j.Tuning == job.Throughput {
		config.FetchPollInterval = 20 * time.Millisecond
	}
	river.AddWorker(config.Workers, &worker{job: j, pool: workPool, signer: signer, http: &http.Client{Transport: transport}})
	client, err := river.NewClient(riverpgxv5.New(pool), config)
	if err != nil {
		return err
	}
	if err := client.Start(ctx); err != nil {
		return err
	}
	<-client.Stopped()
	return nil
}

// openPool connects ahead of the first fetch, which is where the clock starts.
func openPool(ctx context.Context, url string, size int32) (*pgxpool.Pool, error) {
	config, err := pgxpool.ParseConfig(url)
	if err != nil {
		return nil, err
	}
	config.MaxConns = size
	pool, err := pgxpool.NewWithConfig(ctx, config)
	if err != nil {
		return nil, err
	}
	for range size {
		conn, err := pool.Acquire(ctx)
		if err != nil {
			return nil, err
		}
		defer conn.Release()
	}
	return pool, nil
}

type task struct {
	Key  string          `json:"key"`
	Data json.RawMessage `json:"data"`
}

func (task) Kind() string { return "work" }

type worker struct {
	river.WorkerDefaults[task]
	job    job.Job
	pool   *pgxpool.Pool
	signer *webhooks.Webhook
	http   *http.Client
}

// NextRetry puts a failed task past the end of the run.
func (*worker) NextRetry(*river.Job[task]) time.Time { return time.Now().Add(time.Hour) }

func (w *worker) Work(ctx context.Context, j *river.Job[task]) error {
	if w.job.One != "" {
		tag, err := w.pool.Exec(ctx, w.job.One, j.Args.Key)
		if err != nil || tag.RowsAffected() == 0 {
			return err
		}
	}
	if w.job.URL == "" {
		return nil
	}
	return w.post(ctx, j)
}

func (w *worker) post(ctx context.Context, j *river.Job[task]) error {
	id, now := strconv.FormatInt(j.ID, 10), time.Now()
	body, err := json.Marshal(struct {
		Type      string    `json:"type"`
		Timestamp time.Time `json:"timestamp"`
		TaskID    string    `json:"task_id"`
		Attempt   int       `json:"attempt"`
		task
	}{j.Kind, j.ScheduledAt, id, j.Attempt, j.Args})
	if err != nil {
		return err
	}
	signature, err := w.signer.Sign(id, now, body)
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, w.job.URL, bytes.NewReader(body))
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set(webhooks.HeaderWebhookID, id)
	request.Header.Set(webhooks.HeaderWebhookTimestamp, strconv.FormatInt(now.Unix(), 10))
	request.Header.Set(webhooks.HeaderWebhookSignature, signature)
	response, err := w.http.Do(request)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode >= http.StatusMultipleChoices {
		return fmt.Errorf("HTTP %d", response.StatusCode)
	}
	_, err = io.Copy(io.Discard, response.Body)
	return err
}
