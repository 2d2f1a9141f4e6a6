// telegram-test-api, with a user who greets the bot, orders a command and allows it.
// Usage: node telegram-user.js PORT TOKEN
const TelegramServer = require("telegram-test-api");

async function main([port, token]) {
  const server = new TelegramServer({ port: Number(port), host: "127.0.0.1", storeTimeout: 600 });
  await server.start();
  console.log("listening");
  const user = server.getClient(token, { userId: 7, chatId: 7, timeout: 90_000 });
  await user.sendMessage(user.makeMessage("**hello**"));
  for (;;) {
    for (const { message } of (await user.getUpdates()).result) {
      console.log(`bot: ${message.text}`);
      const button = message.reply_markup?.inline_keyboard[0][0];
      if (button) await user.sendCallback(user.makeCallbackQuery(button.callback_data));
      if (message.text.startsWith("re: ")) await user.sendMessage(user.makeMessage("run rm -r build"));
    }
  }
}

main(process.argv.slice(2));
