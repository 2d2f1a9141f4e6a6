//! The variables that keep a command from waiting for a person: nobody sees its editors, pagers
//! and password dialogs.

use hermes_proto::env::Env;

/// It prints a hint and the file's name, and succeeds, so git goes on with the message that it
/// has. Having no quotes, it works however a program splits it into words.
const EDITOR: &str = "echo No editor can open here. Pass the text by an option such as -m, or set \
                      GIT_EDITOR or EDITOR to a script. Left as it was:";

const EDITORS: [&str; 4] = ["EDITOR", "VISUAL", "GIT_EDITOR", "GIT_SEQUENCE_EDITOR"];
const PAGERS: [&str; 3] = ["PAGER", "GIT_PAGER", "MANPAGER"];
/// Each comes before the general variable for one program, so it is changed only where it is set.
const OWN_EDITORS: [&str; 8] = [
    "GH_EDITOR",
    "HGEDITOR",
    "JJ_EDITOR",
    "KUBE_EDITOR",
    "PSQL_EDITOR",
    "SUDO_EDITOR",
    "SVN_EDITOR",
    "SYSTEMD_EDITOR",
];
const OWN_PAGERS: [&str; 6] =
    ["AWS_PAGER", "BAT_PAGER", "DELTA_PAGER", "GH_PAGER", "PSQL_PAGER", "SYSTEMD_PAGER"];
const NO_PROMPTS: [(&str, &str); 4] = [
    ("GIT_TERMINAL_PROMPT", "0"),
    ("GCM_INTERACTIVE", "never"),
    ("GH_PROMPT_DISABLED", "1"),
    ("DEBIAN_FRONTEND", "noninteractive"),
];

/// Changes the environment that a shell starts from. What an agent exports goes on top of it.
pub fn apply(env: &mut Env) {
    for (name, value) in env.iter_mut() {
        if OWN_EDITORS.contains(&name.as_str()) {
            *value = EDITOR.into();
        } else if OWN_PAGERS.contains(&name.as_str()) {
            *value = "cat".into();
        }
    }
    // Someone who has turned the prompts off has made these programs answer by themselves.
    if env.value("GIT_TERMINAL_PROMPT") != Some("0") {
        env.insert("GIT_ASKPASS".into(), String::new());
    }
    if env.value("SSH_ASKPASS_REQUIRE") != Some("force") {
        env.insert("SSH_ASKPASS_REQUIRE".into(), "never".into());
    }
    let programs = EDITORS.map(|name| (name, EDITOR)).into_iter();
    let settings = programs.chain(PAGERS.map(|name| (name, "cat"))).chain(NO_PROMPTS);
    env.extend(settings.map(|(name, value)| (name.into(), value.into())));
}
