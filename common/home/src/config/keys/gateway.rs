//! The keys of the chat bots.

use crate::config::schema::{choice, sections};

sections! {
    Gateway {
        /// The users whose direct chat reaches the whole profile, each as `telegram:ID` or
        /// `discord:ID`. A new owner counts from a person's next `gateway start`, so an agent
        /// cannot make one. One who is removed loses the right at once.
        owners: Vec<String>,
        /// After this long, owners are told of an approval or a pause even though a terminal
        /// follows the session.
        unanswered_seconds: u32 = 120,
    }

    Platforms {
        /// The Telegram bot.
        telegram: PlatformOptions,
        /// The Discord bot.
        discord: PlatformOptions,
    }

    PlatformOptions {
        /// With `false`, the bot stays off although it has a token.
        enabled: bool = true,
        /// The bot's token, which turns it on. Variable: `BOT_TOKEN`.
        token: Option<String>,
        /// Where scheduled results go. `/sethome` sets it.
        home_channel: HomeChannel,
        /// Shows the bot as typing while the agent works.
        typing_indicator: bool = true,
        /// In groups, answers only mentions and replies; by default only on Discord. Variable:
        /// `REQUIRE_MENTION`.
        require_mention: Option<bool>,
        /// Discord: needs a mention in the bot's own threads too. Variable:
        /// `THREAD_REQUIRE_MENTION`.
        thread_require_mention: bool,
        /// Discord: answers a mention in a new thread. Variables: `AUTO_THREAD`, and
        /// `NO_THREAD_CHANNELS` for exceptions.
        auto_thread: bool = true,
        /// The only groups that are heard. Variables: `ALLOWED_CHATS`, and `IGNORED_CHATS` for
        /// groups that are not; on Discord they end in `_CHANNELS`.
        allowed_channels: Vec<String>,
        /// Groups in which no mention is needed. Variable: `FREE_RESPONSE_CHATS`, or on Discord
        /// `FREE_RESPONSE_CHANNELS`.
        free_response_channels: Vec<String>,
        /// Whether a stranger's direct message gets a pairing code. By default it does only while
        /// the platform has no list of users.
        unauthorized_dm_behavior: Option<UnauthorizedDmBehavior>,
        /// The connection. The variable `PROXY` names a proxy in place of `HTTPS_PROXY` and
        /// `ALL_PROXY`.
        extra: PlatformExtra,
    }

    HomeChannel {
        /// The chat. Variable: `HOME_CHANNEL`.
        chat_id: Option<String>,
        /// A thread in it. Variable: `HOME_CHANNEL_THREAD_ID`.
        thread_id: Option<String>,
    }

    PlatformExtra {
        /// Telegram: the URL that the token is appended to. Discord: the REST root, with `/v10`.
        base_url: Option<String>,
        /// Telegram: the same for downloads; by default it follows `base_url`.
        base_file_url: Option<String>,
        /// Discord: the socket; by default the one that Discord names.
        gateway_url: Option<String>,
        /// Telegram: the seconds of one poll.
        poll_timeout: u64 [1..] = 30,
    }
}

choice! {
    UnauthorizedDmBehavior { Ignore: "ignore", Pair: "pair" }
}
