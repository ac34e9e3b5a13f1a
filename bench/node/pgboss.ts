// pg-boss. It hands out whole batches, so each step is one statement for all their jobs.
import pg from "pg";
import { PgBoss, type Job } from "pg-boss";
import { job, post, warm, type Task } from "./job.ts";

const notify = job.tuning === "latency";
const pool = new pg.Pool({ connectionString: job.databaseURL, max: 2 });
const boss = new PgBoss({ connectionString: job.databaseURL, useListenNotify: notify });
boss.on("error", console.error);

/** Does the work of a batch, and returns the jobs that failed. */
async function work(jobs: Job<Task>[]): Promise<Job<Task>[]> {
  if (job.many) {
    const { rows } = await pool.query<{ key: string }>(job.many, [jobs.map((j) => j.data.key)]);
    const keys = new Set(rows.map((row) => row.key));
    jobs = jobs.filter((j) => keys.has(j.data.key));
    if (!job.url) return jobs;
  }
  if (!job.url) return [];
  const posts = await Promise.allSettled(jobs.map((j) => post(j.id, j.data)));
  return jobs.filter((_, i) => posts[i]?.status === "rejected");
}

/** Fetches without a pause while there is work, where work() would wait after a short batch. */
async function drain(): Promise<never> {
  for (;;) {
    const jobs = await boss.fetch<Task>("work", { batchSize: job.batch });
    if (jobs.length === 0) {
      await new Promise((resolve) => setTimeout(resolve, 100));
      continue;
    }
    const failed = new Set((await work(jobs)).map((j) => j.id));
    const done = jobs.map((j) => j.id).filter((id) => !failed.has(id));
    if (done.length > 0) await boss.complete("work", done);
    if (failed.size > 0) await boss.fail("work", [...failed], { message: "failed" });
  }
}

if (!job.migrate) await warm(pool);
await boss.start();
if (job.migrate) {
  await boss.createQueue("work", { notify: true });
  await boss.stop();
} else if (job.tuning === "throughput") {
  await Promise.all([drain(), drain()]);
} else {
  // The default batch of one job every two seconds could not keep up with any load.
  await boss.work<Task>("work", { batchSize: job.batch }, work);
}
