//! What the `profile` commands do to folders: making, copying, packing and removing a home.

pub mod alias;
pub mod copy;
pub mod gateway;
pub mod pack;
pub mod staging;
pub mod unpack;

use anyhow::{Result, ensure};
use hermes_home::config::{file, splice, yaml};
use hermes_home::{DEFAULT_PROFILE, Home, is_profile_name};

use crate::files::remove_if_present;

const RESERVED: &[&str] = &["hermes", "default", "test", "tmp", "root", "sudo"];

/// Finds the profile that a user names, ignoring case.
pub fn existing(name: &str) -> Result<Home> {
    Home::root()?.existing_profile(&name.trim().to_lowercase())
}

/// The home that a new profile would have.
pub fn unused_home(name: &str) -> Result<Home> {
    let name = name.trim().to_lowercase();
    ensure!(
        is_profile_name(&name),
        "{name:?} is not a profile name: use 1 to 64 of a-z, 0-9, `-` and `_`, from a letter or digit"
    );
    ensure!(!RESERVED.contains(&name.as_str()), "the name `{name}` is reserved; choose another");
    let home = Home::root()?.profile(&name);
    ensure!(
        home.path().symlink_metadata().is_err(),
        "the profile `{name}` already exists, at {}",
        home.path().display()
    );
    Ok(home)
}

/// Makes `home` the profile that commands use when they name none.
pub fn activate(home: &Home) -> Result<()> {
    let path = home.own_root().join("active_profile");
    match home.name() {
        DEFAULT_PROFILE => remove_if_present(&path),
        name => file::replace(&path, format!("{name}\n").as_bytes(), 0o600),
    }
}

pub fn describe(home: &Home, description: &str) -> Result<()> {
    let path = home.join("profile.yaml");
    file::update(&path, |text| {
        yaml::parse(text).map_err(|problem| problem.in_file(&path))?;
        let text = splice::set(text, &["description"], &description.trim().into())?;
        // Otherwise the Python program may replace the description with a generated one.
        splice::set(&text, &["description_auto"], &false.into())
    })
    .map(drop)
}
