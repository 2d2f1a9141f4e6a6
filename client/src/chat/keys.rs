//! The input area: what each key does to the editor, its menu and the chat.

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use hermes_home::slash::FrontDoor;
use hermes_proto::ids::ApprovalId;
use hermes_proto::session::{Approval, ApprovalKind};

use super::actions::QueuedInput;
use super::editor::{LineEditor, Motion};
use super::history::InputHistory;
use super::paths::PathCompleter;
use super::slash::menu::{self, Completion};
use super::{Chat, layout};
use crate::view::{approval, format};

/// The input area: the editor, its history, and the menu of completions or answers.
pub struct Composer {
    pub editor: LineEditor,
    history: InputHistory,
    pub completions: Vec<Completion>,
    pub paths: PathCompleter,
    /// Tab was pressed before the paths had come.
    wants_path: bool,
    /// The selected completion, or if there are none, the selected answer to `asked`. No answer is
    /// selected at first, so that a stray Enter allows nothing.
    pub chosen: Option<usize>,
    /// The approval that is on the screen.
    asked: Option<Approval>,
    /// A message that replaces the status line until the next key.
    pub hint: Option<String>,
    warned_of_exit: bool,
    /// The last key was an Esc that had nothing to close or to stop.
    escaped: bool,
}

impl Composer {
    pub fn new(history: InputHistory) -> Self {
        let (editor, completions) = Default::default();
        Self {
            editor,
            history,
            completions,
            paths: PathCompleter::default(),
            wants_path: false,
            chosen: None,
            asked: None,
            hint: None,
            warned_of_exit: false,
            escaped: false,
        }
    }

    pub fn paste(&mut self, text: &str, chat: &mut Chat) {
        if chat.paste_in_picker(text) {
            return;
        }
        self.editor.insert(&text.replace("\r\n", "\n").replace('\r', "\n"));
        self.refresh(chat);
    }

    /// Whether an Enter or Tab means itself even in a burst of keys, as when a script types commands.
    pub fn takes_keys_as_typed(&self) -> bool {
        let text = self.editor.text();
        let is_command = FrontDoor::Chat.parse(text).is_some_and(|it| it.command().is_some());
        let completes = !self.completions.is_empty() && !self.paths.is_open();
        // In pasted shell code, a space stands before the backslash that continues a line.
        let continues = text.ends_with('\\') && !text.ends_with(" \\");
        is_command || completes || continues
    }

    /// Shows the paths that the daemon has just found.
    pub fn show_paths(&mut self, was_behind: bool, chat: &Chat) {
        let selected = self.chosen.filter(|at| !was_behind && *at > 0);
        self.refresh(chat);
        self.chosen = selected.filter(|at| *at < self.completions.len()).or(self.chosen);
        if !self.paths.is_behind() && std::mem::take(&mut self.wants_path) {
            self.complete();
            self.refresh(chat);
        }
    }

    /// Puts the selected completion into the editor. Returns whether the line can be sent now.
    fn complete(&mut self) -> Option<bool> {
        let completion = self.completions.get(self.chosen?)?;
        let after = self.paths.bytes_after(self.editor.text());
        self.editor.set_around(completion.line.clone(), after);
        Some(completion.is_complete)
    }

    /// Records which approval the frame shows. Returns true if it is a new one.
    pub fn show(&mut self, open: Option<&Approval>) -> bool {
        fn id(approval: Option<&Approval>) -> Option<&ApprovalId> {
            approval.map(|approval| &approval.approval_id)
        }
        if id(open) == id(self.asked.as_ref()) {
            return false;
        }
        // An answer typed for one request, which someone else has settled, must not reach the next.
        let gone = std::mem::replace(&mut self.asked, open.cloned());
        let commands = gone.filter(|gone| gone.kind == ApprovalKind::Command);
        if commands.is_some_and(|gone| approval::answer(&gone, self.editor.text()).is_some()) {
            self.editor.clear();
            self.paths.close();
        }
        self.chosen = (!self.completions.is_empty()).then_some(0);
        open.is_some()
    }

    pub fn press(&mut self, key: KeyEvent, chat: &mut Chat) {
        const NONE: KeyModifiers = KeyModifiers::NONE;
        const CTRL: KeyModifiers = KeyModifiers::CONTROL;
        const ALT: KeyModifiers = KeyModifiers::ALT;
        use KeyCode::{Backspace, Char, Delete, Down, End, Enter, Esc, Home, Left, Right, Tab, Up};

        if chat.press_in_picker(key) {
            return;
        }
        let escaped = std::mem::take(&mut self.escaped);
        let warned = std::mem::take(&mut self.warned_of_exit);
        (self.hint, self.wants_path) = (None, false);
        let editor = &mut self.editor;
        match (key.code, key.modifiers) {
            (Enter, NONE) => self.enter(chat),
            (Enter, _) | (Char('j'), CTRL) => editor.insert("\n"),
            (Char('c'), CTRL) => self.cancel(chat, warned),
            (Char('d'), CTRL) if editor.text().is_empty() => chat.quit(),
            (Esc, _) if !self.completions.is_empty() => {
                self.paths.close();
                return (self.completions, self.chosen) = (Vec::new(), None);
            }
            (Esc, _) if chat.interrupt() || !editor.text().is_empty() => {}
            (Esc, _) if escaped => chat.submit("/rewind".into()),
            (Esc, _) if chat.conversation.subagent().is_none() => {
                (self.escaped, self.hint) = (true, Some("Esc again goes back to a prompt.".into()));
            }
            (Tab, _) if self.paths.is_behind() => self.wants_path = true,
            (Tab, _) => drop(self.complete()),
            (Up, _) | (Char('p'), CTRL) => return self.vertical(-1, chat),
            (Down, _) | (Char('n'), CTRL) => return self.vertical(1, chat),
            (Char('r'), CTRL) => match self.history.earlier(editor.text(), true) {
                Some(entry) => editor.set(entry),
                None => self.hint = Some("No earlier input holds that text.".into()),
            },
            (Left, CTRL | ALT) | (Char('b'), ALT) => editor.move_cursor(Motion::WordLeft),
            (Right, CTRL | ALT) | (Char('f'), ALT) => editor.move_cursor(Motion::WordRight),
            (Left, _) | (Char('b'), CTRL) => editor.move_cursor(Motion::Left),
            (Right, _) | (Char('f'), CTRL) => editor.move_cursor(Motion::Right),
            (Home, _) | (Char('a'), CTRL) => editor.move_cursor(Motion::LineStart),
            (End, _) | (Char('e'), CTRL) => editor.move_cursor(Motion::LineEnd),
            (Backspace, CTRL | ALT) | (Char('w'), CTRL) => editor.delete(Motion::WordLeft),
            (Char('d'), ALT) => editor.delete(Motion::WordRight),
            (Backspace, _) | (Char('h'), CTRL) => editor.delete(Motion::Left),
            (Delete, _) | (Char('d'), CTRL) => editor.delete(Motion::Right),
            (Char('u'), CTRL) => editor.delete(Motion::LineStart),
            (Char('k'), CTRL) => editor.delete(Motion::LineEnd),
            (Char('y'), CTRL) => editor.yank(),
            (Char(c), modifiers) if !modifiers.intersects(CTRL | ALT) => {
                editor.insert(c.encode_utf8(&mut [0; 4]))
            }
            _ => {}
        }
        self.refresh(chat);
    }

    fn enter(&mut self, chat: &mut Chat) {
        if self.paths.is_behind() {
            // The menu has not caught up with what was typed, which is sent as it stands.
        } else if let Some(is_complete) = self.complete() {
            if !is_complete {
                return;
            }
        } else if let (Some(at), Some(asked)) = (self.chosen, &self.asked) {
            self.editor.set(approval::options(asked).swap_remove(at).0);
        }
        if let Some(continued) = self.editor.text().strip_suffix('\\') {
            return self.editor.set(format!("{continued}\n"));
        }
        let line = self.editor.take().trim_end().to_owned();
        if !line.is_empty() && !chat.answer(self.asked.as_ref(), &line) {
            self.history.add(&line, &chat.conversation.session);
            chat.submit(line);
        }
    }

    /// Ctrl-C stops the turn; failing that it clears the line; failing that, twice, it leaves.
    fn cancel(&mut self, chat: &mut Chat, warned: bool) {
        if warned {
            return chat.quit();
        }
        if chat.interrupt() {
            return;
        }
        if !self.editor.text().is_empty() {
            return self.editor.clear();
        }
        let conversation = &chat.conversation;
        let running =
            conversation.descendants().count() + usize::from(conversation.status().is_live());
        self.warned_of_exit = true;
        self.hint = Some(match running {
            0 => "Ctrl-C again leaves.".into(),
            _ => format!("Ctrl-C again leaves; /stop ends {}.", format::count(running, "subagent")),
        });
    }

    fn vertical(&mut self, step: isize, chat: &Chat) {
        let asked = self.asked.as_ref().filter(|_| self.editor.text().is_empty());
        let choices = asked.map_or(self.completions.len(), |asked| approval::options(asked).len());
        if choices > 0 {
            let next = |at: usize| (at + choices).saturating_add_signed(step) % choices;
            return self.chosen =
                Some(self.chosen.map_or(if step > 0 { 0 } else { choices - 1 }, next));
        }
        if !self.editor.move_vertically(step, layout::editor_width()) {
            let current = self.editor.text();
            let entry = if step < 0 {
                self.history.earlier(current, false)
            } else {
                self.history.later(current)
            };
            entry.into_iter().for_each(|entry| self.editor.set(entry));
        }
        self.refresh(chat);
    }

    /// A recalled command opens no menu, which would take over the arrows.
    pub fn refresh(&mut self, chat: &Chat) {
        let text = self.editor.text();
        self.paths.update(&self.editor, chat);
        self.completions = if self.history.is_recalled(text) {
            self.paths.close();
            Vec::new()
        } else if self.paths.is_open() {
            self.paths.completions(text)
        } else {
            menu::complete(chat, text)
        };
        let exact =
            self.completions.iter().position(|completion| completion.line.trim_end() == text);
        self.chosen = exact.or((!self.completions.is_empty()).then_some(0));
    }
}

impl Chat {
    /// Quits once earlier input has been sent, or at once if asked twice.
    fn quit(&mut self) {
        self.quitting = matches!(self.inputs.back(), Some(QueuedInput::Quit));
        self.inputs.push_back(QueuedInput::Quit);
    }
}
