//! `/kanban`: the board in an owner's chat.

use anyhow::{Context, Result, bail, ensure};
use hermes_proto::ids::CardId;
use hermes_proto::kanban::{CardStatus, NewCard};
use hermes_proto::methods::*;
use hermes_proto::text::one_line;

use super::card_wording::{self, text};
use super::commands::first_word;
use super::options::{Options, after_dashes};
use super::update::UpdateHandler;
use crate::api::Caller;

const MAX_OF_A_STATUS: usize = 10;
const CREATE_OPTIONS: &str =
    "assignee body workspace check reviewer budget parent priority triage board";

const HELP: &str = "`/kanban` lists the cards; it takes `--status`, `--assignee` and `--board`.
`/kanban create TITLE --assignee PROFILE` makes one, and further lines are its body. It also takes \
`--workspace worktree:PATH`, `--check`, `--reviewer`, `--budget`, `--parent`, `--priority`, `--triage` and `--board`.
`/kanban show ID`, `comment ID TEXT`, `assign ID PROFILE` and `land ID` (with `--branch NAME`)
`/kanban complete ID` approves, `request-changes ID TEXT` sends back, and `unblock ID TEXT` answers.
`/kanban block ID`, `schedule`, `promote`, `release`, `reclaim`, `archive` and `discard`
`/kanban specify ID` and `decompose ID` have a model write out a card in triage.
`/kanban follow ID` and `unfollow ID` choose which endings this chat hears of.";

/// One `/kanban` command.
struct BoardChat {
    caller: Caller,
    /// The folder and the environment of the chat's own sessions.
    usual: CreateSession,
    chat: FollowingChat,
    request_id: Option<String>,
}

pub async fn run(handler: &UpdateHandler<'_>, typed: &str) -> Result<String> {
    let (api, target) = (&handler.gateway.api, &handler.chat.target);
    let (profile, mut arguments) = (api.home().name(), typed.to_owned());
    api.board().mask_own_secrets(&mut arguments)?;
    let board = BoardChat {
        caller: handler.caller(),
        usual: api.unattended_session(target.platform.as_str())?,
        chat: FollowingChat { target: target.to_string(), notifier_profile: profile.into() },
        // The bots of two profiles number their updates alike.
        request_id: handler.request_id().map(|id| format!("{profile} {id}")),
    };
    let (verb, rest) = first_word(&arguments);
    let verb = verb.to_lowercase();
    match verb.as_str() {
        "help" => Ok(HELP.into()),
        "list" | "ls" => board.list(rest).await,
        _ if verb.is_empty() || verb.starts_with(['-', '—']) => board.list(&arguments).await,
        "create" | "add" => board.create(rest, first_word(typed).1).await,
        verb => board.on_card(verb, rest).await,
    }
}

impl BoardChat {
    async fn list(&self, arguments: &str) -> Result<String> {
        let options = Options::parse(arguments, "status assignee board")?;
        ensure!(options.text.is_empty(), "/kanban takes --status, --assignee and --board");
        if !self.caller.api.home().board_files().exists() {
            return Ok("There are no cards yet. `/kanban help` says how to make one.".into());
        }
        let query = ListCards {
            board: options.get("board"),
            assignee: options.get("assignee"),
            status: options.get("status").map(|status| status.parse()).transpose()?,
            sort: Some(CardOrder::Updated),
            limit_per_status: Some(MAX_OF_A_STATUS),
            brief: Some(true),
            ..ListCards::default()
        };
        let mut page = self.caller.call_board(query).await?;
        page.tasks.sort_by_key(|card| card.status);
        let counts = page.counts.iter().map(|(status, count)| format!("{count} {status}"));
        let counts = Some(Vec::from_iter(counts).join(", ")).filter(|counts| !counts.is_empty());
        let mut lines =
            vec![format!("**{}:** {}", text(&page.board), counts.as_deref().unwrap_or("no cards"))];
        lines.extend(page.tasks.iter().map(card_wording::line));
        if let more @ 1.. = page.counts.values().sum::<usize>().saturating_sub(page.tasks.len()) {
            lines.push(format!("… and {more} more"));
        }
        lines.push("`/kanban help` lists the commands.".into());
        Ok(lines.join("\n"))
    }

    /// `typed` is the same text as `arguments`, with its secrets not masked.
    async fn create(&self, arguments: &str, typed: &str) -> Result<String> {
        let (first, more) = arguments.split_once('\n').unwrap_or((arguments, ""));
        let options = Options::parse(first, CREATE_OPTIONS)?;
        let unmasked = Options::parse(typed.lines().next().unwrap_or_default(), CREATE_OPTIONS);
        ensure!(
            unmasked.is_ok_and(|unmasked| unmasked.get("check") == options.get("check")),
            "the check holds a secret; put it in .env, and write $NAME in its place"
        );
        ensure!(
            after_dashes(more.trim_start()).is_none(),
            "put the options on the first line, since the other lines are the body"
        );
        ensure!(!options.text.is_empty(), "start with the title: /kanban create TITLE");
        let workspace = options.get("workspace").unwrap_or_else(|| "scratch".into());
        let (kind, path) = workspace.split_once(':').unwrap_or((&workspace, ""));
        let path = Some(path.trim()).filter(|path| !path.is_empty());
        let priority = options.get("priority").map(|number| number.parse::<i64>()).transpose();
        let body = format!("{}\n{more}", options.get("body").unwrap_or_default());
        let card = NewCard {
            title: options.text.clone(),
            body: Some(body.trim().to_owned()),
            assignee: options.get("assignee"),
            parents: Some(options.all("parent").into_iter().map(CardId::from).collect()),
            workspace_kind: Some(kind.parse()?),
            workspace_path: path.map(|it| self.usual.cwd.join(hermes_home::expand_tilde(it, None))),
            priority: priority.context("--priority takes a whole number")?,
            initial_status: options.get("triage").map(|_| CardStatus::Triage),
            check: options.get("check"),
            budget: options.get("budget").map(|limits| limits.parse()).transpose()?,
            reviewer: options.get("reviewer"),
            ..NewCard::default()
        };
        let create = CreateCards {
            board: options.get("board"),
            tasks: vec![card],
            cwd: Some(self.usual.cwd.clone()),
            env: self.usual.env.clone(),
            notify: Some(vec![self.chat.clone()]),
            request_id: self.request_id.clone(),
            ..CreateCards::default()
        };
        Ok(format!("Made {}", changed(self.caller.call_board(create).await?)))
    }

    async fn on_card(&self, verb: &str, arguments: &str) -> Result<String> {
        let action = verb.replace('-', "_").parse::<CardAction>().ok();
        let action = action.filter(|action| *action != CardAction::Delete);
        let others = "show comment assign land specify decompose follow unfollow";
        if action.is_none() && !others.split(' ').any(|known| known == verb) {
            bail!("there is no /kanban {}; /kanban help lists the commands", one_line(verb, 40));
        }
        let (id, rest) = first_word(arguments);
        ensure!(!id.is_empty(), "say which card: /kanban {verb} ID");
        let (task_id, request_id) = (CardId::from(id), self.request_id.clone());
        let (caller, env, words) = (&self.caller, self.usual.env.clone(), rest.to_owned());
        if let Some(action) = action {
            let (task_ids, reason) =
                match rest.split_whitespace().all(|word| word.starts_with(CardId::PREFIX)) {
                    true => (arguments.split_whitespace().map(CardId::from).collect(), None),
                    false => (vec![task_id], Some(words)),
                };
            ensure!(
                action != CardAction::RequestChanges || reason.is_some(),
                "say what must change: /kanban {verb} ID TEXT"
            );
            let request =
                MoveCards { task_ids, action, reason, env, request_id, ..MoveCards::default() };
            return Ok(changed(caller.call_board(request).await?));
        }
        Ok(match verb {
            "show" => {
                card_wording::detail(&caller.call_board(ShowCard { board: None, task_id }).await?)
            }
            "comment" => {
                let comment =
                    CommentOnCard { task_id, body: words, request_id, ..Default::default() };
                format!("Commented on {}", changed(caller.call_board(comment).await?))
            }
            "assign" => {
                ensure!(!rest.is_empty(), "say to whom: /kanban assign ID PROFILE");
                let assignee = Some(if rest == "none" { String::new() } else { words });
                let edit = EditCard { task_id, assignee, env, request_id, ..EditCard::default() };
                changed(caller.call_board(edit).await?)
            }
            "land" => self.land(arguments).await?,
            "specify" | "decompose" => self.plan(task_id, verb == "decompose").await?,
            _ => self.follow(task_id, verb == "follow").await?,
        })
    }

    async fn land(&self, arguments: &str) -> Result<String> {
        let options = Options::parse(arguments, "branch")?;
        let request = LandCards {
            board: None,
            task_ids: options.text.split_whitespace().map(CardId::from).collect(),
            branch: options.get("branch"),
            env: self.usual.env.clone(),
            request_id: self.request_id.clone(),
        };
        let landed = self.caller.call_board(request).await?;
        Ok(match landed.running {
            true => "The landing goes on. `/kanban show ID` says how it went.".into(),
            false => Vec::from_iter(landed.landings.iter().map(card_wording::landing)).join("\n"),
        })
    }

    async fn plan(&self, task_id: CardId, split: bool) -> Result<String> {
        let request = PlanCard {
            task_id,
            split: Some(split),
            profile: Some(self.chat.notifier_profile.clone()),
            env: self.usual.env.clone(),
            request_id: self.request_id.clone(),
            ..PlanCard::default()
        };
        let planned = self.caller.call_board(request).await?;
        if planned.running {
            return Ok("The model is still at it. `/kanban show ID` says how it went.".into());
        }
        ensure!(planned.ok, "{} stays in triage: {}", planned.task_id, planned.reason);
        let done = format!("`{}`: {}", planned.task_id, text(&planned.reason));
        let parts = planned.child_ids.iter().flatten().map(|id| format!("\n`{id}`"));
        let notes = planned.notes.iter().map(|note| format!("\n{}", text(note)));
        Ok(done + &String::from_iter(parts.chain(notes)))
    }

    async fn follow(&self, task_id: CardId, wanted: bool) -> Result<String> {
        let request = SetCardSubscription {
            task_id,
            target: self.chat.target.clone(),
            notifier_profile: Some(self.chat.notifier_profile.clone()),
            remove: Some(!wanted),
            ..SetCardSubscription::default()
        };
        self.caller.call_board(request).await?;
        Ok(format!(
            "This chat {} of its endings.",
            if wanted { "hears" } else { "no longer hears" }
        ))
    }
}

fn changed(Cards { tasks, notes }: Cards) -> String {
    let notes = notes.iter().map(|note| text(note));
    Vec::from_iter(tasks.iter().map(card_wording::line).chain(notes)).join("\n")
}
