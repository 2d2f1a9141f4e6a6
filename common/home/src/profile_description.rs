//! What a profile is for, as its `profile.yaml` says.

use anyhow::Result;

use crate::Home;
use crate::config::{file, yaml};

pub fn profile_description(home: &Home) -> Result<Option<String>> {
    let path = home.join("profile.yaml");
    let document = yaml::parse(&file::read(&path)?.text).map_err(|p| p.in_file(&path))?;
    let text = document.find("description").filter(|node| !node.is_blank());
    Ok(text.and_then(yaml::Node::as_text).map(|text| text.trim().to_owned()))
}
