//! Commands that a message suggests for a given profile.

use hermes_home::Home;

/// A command for the user to type, which reaches `home` whichever profile is active.
pub fn hint(home: &Home, arguments: impl std::fmt::Display) -> String {
    format!("{} {arguments}", home.program())
}
