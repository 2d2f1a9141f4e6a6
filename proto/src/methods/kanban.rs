//! `kanban.*`, which only the default profile's daemon answers.
//!
//! A `board` that is absent means the current board, or for a request that names a card, that
//! card's board. A card of another board than the one named is refused.

mod boards;
mod changing;
mod outcomes;
mod planning;
mod reading;

pub use self::boards::*;
pub use self::changing::*;
pub use self::outcomes::*;
pub use self::planning::*;
pub use self::reading::*;
