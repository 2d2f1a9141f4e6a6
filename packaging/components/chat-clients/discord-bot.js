// A bot on discord.js, to check the fake of Discord. Usage: node discord-bot.js URL TOKEN
const { Client, Events, Partials } = require("discord.js");

const [api, token] = process.argv.slice(2);
const client = new Client({
  intents: ["Guilds", "GuildMessages", "DirectMessages", "MessageContent"],
  partials: [Partials.Channel],
  allowedMentions: { parse: [] },
  rest: { api },
});

client.on(Events.ClientReady, () => console.log("ready"));
client.on(Events.MessageCreate, async ({ author, channel, content }) => {
  if (author.bot) return;
  if (content === "break the rules") {
    const status = await channel.send("🙂".repeat(1001)).then(() => 200, (error) => error.status);
    const files = [{ attachment: Buffer.from("the notes"), name: "notes.txt" }];
    await channel.send({ content: `refused with ${status}`, files });
    return;
  }
  await channel.sendTyping();
  const button = { type: 2, style: 2, label: "Yes", custom_id: "yes" };
  await channel.send({ content: `heard ${content}`, components: [{ type: 1, components: [button] }] });
});
client.on(Events.InteractionCreate, async (press) => {
  await press.deferUpdate();
  await press.message.edit(`pressed ${press.customId}`);
});
client.login(token);
