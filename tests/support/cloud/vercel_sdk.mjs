// Takes Vercel's own SDK, which validates each answer, through the routes of the fake that the
// daemon uses.
import { createRequire } from "node:module";

const { env } = process;
const { Sandbox } = createRequire(`${env.SDKS}/js/`)("@vercel/sandbox");
const path = process.argv[2];
const access = {
  token: env.VERCEL_TOKEN,
  teamId: env.VERCEL_TEAM_ID,
  projectId: env.VERCEL_PROJECT_ID,
  fetch: (url, { dispatcher, ...options }) =>
    fetch(String(url).replace("https://vercel.com/api", env.VERCEL_SANDBOX_API_URL), options),
};

const name = "from-the-sdk";
const first = await Sandbox.create({ ...access, name, keepLastSnapshots: { count: 1 }, timeout: 60000 });
await first.writeFiles([{ path, content: Buffer.from("uploaded") }]);
await first.extendTimeout(1000);
await first.stop();
const sandbox = await Sandbox.get({ ...access, name, resume: true });
const args = ["-c", `cat ${path}; echo " $WORD"`];
await sandbox.runCommand({ cmd: "sh", args, env: { WORD: "é" }, stdout: process.stdout });
await sandbox.delete();
