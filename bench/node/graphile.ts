// Graphile Worker. It fetches and completes in batches, and hands out one job at a time.
import { Logger, run, runMigrations } from "graphile-worker";
import pg from "pg";
import { job, post, warm, type Task } from "./job.ts";

const tunings: Record<typeof job.tuning, GraphileConfig.WorkerOptions> = {
  throughput: {
    concurrentJobs: job.url ? job.inFlight : 24,
    localQueue: { size: 2000 },
    completeJobBatchDelay: 0,
    failJobBatchDelay: 0,
  },
  latency: { concurrentJobs: 24, localQueue: { size: 25 }, completeJobBatchDelay: 0 },
  default: { concurrentJobs: 24 },
};

const pgPool = new pg.Pool({ connectionString: job.databaseURL, max: 26 });
const die = (error: Error) => {
  throw error;
};
pgPool.on("error", die).on("connect", (client) => client.on("error", die));

// The default logger writes a line for every job.
const logger = new Logger(() => () => {});

if (job.migrate) {
  await runMigrations({ pgPool, logger });
  await pgPool.end();
} else {
  await warm(pgPool);
  await run({
    pgPool,
    logger,
    preset: { worker: tunings[job.tuning] },
    taskList: {
      async work(payload, helpers) {
        const task = payload as Task;
        if (job.one) {
          const { rowCount } = await pgPool.query({ name: "one", text: job.one, values: [task.key] });
          if (!rowCount) return;
        }
        if (job.url) await post(helpers.job.id, task);
      },
    },
  });
}
