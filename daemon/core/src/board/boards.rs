//! The boards themselves: naming, changing and deleting them.

use hermes_proto::error::{Error, Kind};
use hermes_proto::ids::CardId;
use hermes_proto::kanban::{Board, CardStatus, DEFAULT_BOARD, MAX_TITLE_BYTES};
use hermes_proto::methods::SetBoard;
use hermes_proto::text::one_line;

use super::{CardRecord, Kanban, check_size, filled, wrong_state};

impl Kanban {
    /// The slug of the board that a request names, or else of the current one.
    pub fn board_named(&self, slug: Option<&str>) -> Result<String, Error> {
        let slug = slug.map(str::trim).filter(|slug| !slug.is_empty());
        let slug = slug.or(self.header.current.as_deref()).unwrap_or(DEFAULT_BOARD).to_lowercase();
        if slug != DEFAULT_BOARD && !self.header.boards.contains_key(&slug) {
            let error =
                Error::new(Kind::NotFound, format!("unknown board `{}`", one_line(&slug, 64)));
            return Err(error.with_hint("kanban boards list", "shows them"));
        }
        Ok(slug)
    }

    /// A board without its counts.
    pub(super) fn board(&self, slug: &str) -> Board {
        self.header.boards.get(slug).cloned().unwrap_or_else(|| {
            let words = slug.split(['-', '_']).filter(|word| !word.is_empty());
            let words = words.map(|word| word[..1].to_uppercase() + &word[1..]);
            Board { slug: slug.into(), name: Vec::from_iter(words).join(" "), ..Board::default() }
        })
    }

    pub(super) fn cards_of(&self, board: &str) -> impl Iterator<Item = &CardRecord> {
        self.cards.values().map(|card| &**card).filter(move |card| card.view.board == board)
    }

    pub fn describe_board(&self, slug: &str) -> Board {
        let mut board = self.board(slug);
        board.is_current = self.header.current.as_deref().unwrap_or(DEFAULT_BOARD) == slug;
        for card in self.cards_of(slug) {
            *board.counts.entry(card.view.status).or_default() += 1;
            board.total += 1;
        }
        board
    }

    pub fn boards(&self, archived: bool) -> Vec<Board> {
        let others = self.header.boards.keys().filter(|slug| *slug != DEFAULT_BOARD);
        let all = [DEFAULT_BOARD].into_iter().chain(others.map(String::as_str));
        all.map(|slug| self.describe_board(slug)).filter(|it| archived || !it.archived).collect()
    }

    /// Returns the board's slug.
    pub fn set_board(&mut self, params: &SetBoard) -> Result<String, Error> {
        let slug = checked_slug(&params.slug)?;
        let is_new = self.board_named(Some(&slug)).is_err();
        if params.create != Some(true) {
            self.board_named(Some(&slug))?;
        }
        let mut board = self.board(&slug);
        board.created_at = board.created_at.or(is_new.then_some(self.now));
        for (what, field, given) in [
            ("name", &mut board.name, &filled(&params.name)),
            ("description", &mut board.description, &params.description),
            ("icon", &mut board.icon, &params.icon),
            ("color", &mut board.color, &params.color),
        ] {
            check_size(what, given.as_deref(), MAX_TITLE_BYTES)?;
            given.iter().for_each(|text| *field = text.trim().to_owned());
        }
        if let Some(folder) = &params.default_workdir {
            board.default_workdir = Some(folder.clone()).filter(|it| !it.as_os_str().is_empty());
        }
        if params.land_branch.is_some() {
            board.land_branch = filled(&params.land_branch);
        }
        board.auto_land = params.auto_land.unwrap_or(board.auto_land);
        board.archived = params.archived.unwrap_or(board.archived && params.create != Some(true));
        if board.archived {
            self.put_away(&slug)?;
        }
        if params.current == Some(true) {
            if board.archived {
                return Err(wrong_state(format!("the board `{slug}` is archived")));
            }
            self.header.current = Some(slug.clone());
        }
        self.header.boards.insert(slug.clone(), board);
        Ok(slug)
    }

    fn put_away(&mut self, slug: &str) -> Result<(), Error> {
        if slug == DEFAULT_BOARD {
            return Err(Error::invalid("the default board cannot be removed"));
        }
        if let Some(card) = self.cards_of(slug).find(|card| card.open_run().is_some()) {
            let id = &card.view.id;
            let error = wrong_state(format!("{id} of the board `{slug}` is at work"));
            return Err(error.with_hint(format!("kanban archive {id}"), "stops it"));
        }
        self.header.current.take_if(|current| current == slug);
        Ok(())
    }

    /// Returns the cards that were deleted with it.
    pub fn delete_board(&mut self, slug: &str) -> Result<Vec<CardId>, Error> {
        let slug = self.board_named(Some(&checked_slug(slug)?))?;
        self.put_away(&slug)?;
        let ids = Vec::from_iter(self.cards_of(&slug).map(|card| card.view.id.clone()));
        for id in &ids {
            self.check_deletable(id)?;
            self.remove(id);
        }
        self.header.boards.remove(&slug);
        Ok(ids)
    }

    /// The cards of a board that are no longer open, each with whether its scratch folder may go:
    /// it is archived, and nothing that follows it is open.
    pub fn closed_cards(&self, board: &str) -> Vec<(CardId, bool)> {
        let open = self.cards_of(board).filter(|card| card.view.status.is_open());
        let needed = std::collections::HashSet::<&CardId>::from_iter(
            open.flat_map(|card| card.view.parents.iter().chain(&card.view.made_by)),
        );
        let closed = self.cards_of(board).map(|card| &card.view).filter(|it| !it.status.is_open());
        let closed = closed.filter(|card| card.current_run_id.is_none());
        closed
            .map(|it| {
                (it.id.clone(), it.status == CardStatus::Archived && !needed.contains(&it.id))
            })
            .collect()
    }
}

pub(super) fn checked_slug(text: &str) -> Result<String, Error> {
    let slug = text.trim().to_lowercase();
    let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let is_valid = slug.len() <= 64
        && slug.starts_with(plain)
        && slug.chars().all(|c| plain(c) || c == '-' || c == '_');
    is_valid.then_some(slug).ok_or_else(|| {
        Error::invalid(format!(
            "`{}` is no name for a board: use 1 to 64 of a-z, 0-9, `-` and `_`, starting with a \
             letter or digit",
            one_line(text, 70)
        ))
    })
}
