//! The chat a line at a time and with no escape sequences, for `TERM=dumb` and for pipes.

use std::io::{BufRead, IsTerminal};

use anyhow::{Result, bail};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;

use super::{Chat, width};
use crate::exit::Exit;
use crate::output;
use crate::view::approval;
use crate::view::text::WARN;
use crate::view::transcript::SectionKind;

pub async fn run(chat: &mut Chat) -> Result<()> {
    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let (mut lines, interactive) = (read_lines(), std::io::stdin().is_terminal());
    let (mut asked, mut paused, mut prompted, mut at_end, mut signalled) =
        (None, None, false, false, false);
    let mut answered = false;
    chat.conversation.echo = !(interactive && std::io::stdout().is_terminal());
    while !chat.quitting && !signalled && !output::is_closed() {
        if chat.conversation.approvals.first() != asked.as_ref() {
            (asked, answered) = (chat.conversation.approvals.first().cloned(), false);
            if let Some(open) = &asked {
                let lines = [approval::request(open, width()), approval::option_lines(open)];
                chat.transcript.add(SectionKind::Message, lines.concat());
            }
        }
        if chat.conversation.pause() != paused.as_ref() {
            paused = chat.conversation.pause().cloned();
            paused.iter().for_each(|pause| chat.say(&format!("Paused: {}", pause.reason), WARN));
        }
        print(chat, &mut prompted);

        let settled = !chat.is_working() && chat.conversation.sent.is_empty();
        let settled = settled && !chat.conversation.shells.any();
        let background = chat.conversation.descendants().next().is_some();
        let between_turns =
            chat.conversation.quiet || background && !chat.conversation.status().is_live();
        // At the end of input a terminal quits at once, while a pipe waits for the work that it
        // started.
        if at_end && settled && (interactive || chat.conversation.quiet || chat.feed.is_none()) {
            break;
        }
        if interactive && !prompted && settled && (asked.is_some() && !answered || between_turns) {
            output::raw("> ");
            prompted = true;
        }
        tokio::select! {
            _ = interrupt.recv() => signalled = !(interactive && chat.interrupt()),
            _ = terminate.recv() => signalled = true,
            line = lines.recv(), if !at_end => {
                (at_end, prompted) = (line.is_none(), prompted && line.is_none());
                // A pipe's lines were written before any approval was shown, so they never answer
                // one.
                let shown = asked.as_ref().filter(|_| interactive);
                match line.filter(|line| !line.trim().is_empty()) {
                    Some(line) if chat.answer(shown, &line) => answered = true,
                    Some(line) => chat.submit(line),
                    None => {}
                }
            }
            () = chat.step() => {}
        }
    }
    chat.print_exit_summary();
    print(chat, &mut prompted);
    if signalled {
        bail!(Exit::Interrupted("Interrupted.".into()));
    }
    Ok(())
}

fn print(chat: &mut Chat, prompted: &mut bool) {
    for line in std::mem::take(&mut chat.transcript.lines) {
        if std::mem::take(prompted) {
            outln!();
        }
        outln!("{line}");
    }
}

fn read_lines() -> mpsc::Receiver<String> {
    let (sender, receiver) = mpsc::channel(1);
    std::thread::spawn(move || {
        let lines = std::io::stdin().lock().split(b'\n').map_while(Result::ok);
        let mut lines = lines.map(|line| String::from_utf8_lossy(&line).trim_end().to_owned());
        lines.try_for_each(|line| sender.blocking_send(line))
    });
    receiver
}
