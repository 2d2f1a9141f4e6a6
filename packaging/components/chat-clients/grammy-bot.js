// A bot on grammY, to check the fake of Telegram. Usage: node grammy-bot.js URL TOKEN
const { Bot, InlineKeyboard, InputFile } = require("grammy");

const [apiRoot, token] = process.argv.slice(2);
const bot = new Bot(token, { client: { apiRoot } });

// The fake enforces Telegram's pace, which a fast machine outruns.
bot.api.config.use(async (call, ...request) => {
  for (;;) {
    const answer = await call(...request);
    if (answer.error_code !== 429) return answer;
    await new Promise((resolve) => setTimeout(resolve, answer.parameters.retry_after * 1000));
  }
});

bot.hears("break the rules", async (chat) => {
  const code = (sending) => sending.then(() => 200, (error) => error.error_code);
  const long = await code(chat.reply("🙂".repeat(2049)));
  const unbalanced = await code(chat.reply("<b>open", { parse_mode: "HTML" }));
  await chat.reply(`refused with ${long} ${unbalanced}`);
});
bot.on("message:text", (chat) =>
  chat.reply(`<b>heard</b> ${chat.message.text.replaceAll("<", "&lt;")}`, {
    parse_mode: "HTML",
    reply_markup: new InlineKeyboard().text("Yes", "yes"),
  }),
);
bot.on("callback_query:data", async (chat) => {
  await chat.answerCallbackQuery();
  await chat.editMessageText(`pressed ${chat.callbackQuery.data}`);
});
bot.on("message:document", async (chat) => {
  const { file_path } = await chat.getFile();
  const content = await (await fetch(`${apiRoot}/file/bot${token}/${file_path}`)).text();
  await chat.replyWithDocument(new InputFile(Buffer.from(content), chat.message.document.file_name));
});
bot.start();
