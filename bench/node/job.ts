// What both Node peers share: their orders from the harness, and the signed webhook.
import { createHmac } from "node:crypto";
import type pg from "pg";
import { Pool } from "undici";

/** Mirrors Job in ../job/job.go, which documents the fields. */
interface Job {
  databaseURL: string;
  migrate: boolean;
  tuning: "throughput" | "latency" | "default";
  one: string;
  many: string;
  url: string;
  inFlight: number;
  batch: number;
  secret: string;
}

export interface Task {
  key: string;
  data: unknown;
}

export const job: Job = JSON.parse(process.env.BENCH_JOB ?? "");

const receiver = job.url ? new Pool(job.url, { connections: job.inFlight }) : undefined;
const secret = Buffer.from(job.secret, "base64");

/** Posts a task signed by the Standard Webhooks rules, and throws unless the answer is 2xx. */
export async function post(id: string, task: Task): Promise<void> {
  if (!receiver) return;
  const now = new Date();
  const timestamp = String(Math.floor(now.getTime() / 1000));
  const body = JSON.stringify({ type: "work", timestamp: now, task_id: id, key: task.key, attempt: 1, data: task.data });
  const signature = createHmac("sha256", secret).update(`${id}.${timestamp}.${body}`).digest("base64");
  const response = await receiver.request({
    method: "POST",
    path: "/",
    body,
    headers: {
      "content-type": "application/json",
      "webhook-id": id,
      "webhook-timestamp": timestamp,
      "webhook-signature": `v1,${signature}`,
    },
  });
  await response.body.dump();
  if (response.statusCode >= 300) throw new Error(`HTTP ${response.statusCode}`);
}

/** Opens connections ahead of the first fetch, which is where the clock starts. */
export async function warm(pool: pg.Pool): Promise<void> {
  const clients = await Promise.all(Array.from({ length: pool.options.max }, () => pool.connect()));
  for (const client of clients) client.release();
}
