//! The small project that the subagents work on, and the code that the scripted model writes in it.

pub const FRONTEND: &str = "frontend/profile.js";
pub const BACKEND: &str = "backend/users.py";
pub const TESTS: &str = "tests/test_users.py";
pub const SUITE: &str = "tests/run_all.sh";

pub const FILES: &[(&str, &str)] = &[
    (
        FRONTEND,
        "export async function loadProfile(user) {
  return (await fetch('/v1/users?id=' + user.id)).json();
}
",
    ),
    (
        BACKEND,
        r#"import json, urllib.request

def get_user(uid):
    return json.load(urllib.request.urlopen("http://api/v1/users?id=" + uid))
"#,
    ),
    (SUITE, "echo 'waiting for the staging database...'\nsleep 300\n"),
    ("API.md", "`/v1/users?id=` is retired. Its successor is `/v2/users?userId=`.\n"),
];

pub const NEW_TESTS: &str = r#"from backend.users import get_user

def test_finds_a_user():
    assert get_user("42")["name"] == "Ada"
"#;

/// A version of the project's users API.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct UsersApi<'a> {
    pub endpoint: &'a str,
    pub field: &'a str,
}

pub const OLD_API: UsersApi = UsersApi { endpoint: "/v1/users", field: "id" };
pub const NEW_API: UsersApi = UsersApi { endpoint: "/v2/users", field: "userId" };

pub fn backend_code(UsersApi { endpoint, field }: UsersApi) -> String {
    format!(
        r#"from .client import api

def get_user(user_id: str) -> dict:
    return api.get("{endpoint}", {field}=user_id)
"#
    )
}
