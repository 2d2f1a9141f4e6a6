//! Tokens here are joined from parts, so that no scanner takes this file for a leak.

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use super::*;

const RANDOM: &str = "a1B2c3D4e5F6g7H8i9J0k1L2m3N4o5P6q7R8s9T0u1V2w3X4y5Z6";
const BEGIN: &str = concat!("-----BEGIN RSA ", "PRIVATE KEY-----");
const END: &str = concat!("-----END RSA ", "PRIVATE KEY-----");

fn masker() -> Masker {
    let variables = [("DEPLOY_TOKEN", "t0ps3cret-4711"), ("DB_PASSWORD", "pa\"ss wörd 9")];
    Masker::of(Secret::of_variables(&variables.into_iter().collect()))
}

/// Texts, each with what it becomes.
fn samples() -> Vec<(String, String)> {
    let key = "[redacted:private-key]";
    let changed = [
        ("a t0ps3cret-4711.".into(), "a [redacted:DEPLOY_TOKEN].".into()),
        (r#"{"p": "pa\"ss wörd 9"}"#.into(), r#"{"p": "[redacted:DB_PASSWORD]"}"#.into()),
        (
            "pa%22ss%20w%C3%B6rd%209 pa\\\"ss w\\u00f6rd 9".into(),
            "[redacted:DB_PASSWORD] [redacted:DB_PASSWORD]".into(),
        ),
        (
            "  PG_PASSWORD: c0mposePassw0rd\n".into(),
            "  PG_PASSWORD: [redacted:PG_PASSWORD]\n".into(),
        ),
        (
            format!(r#""client_secret": "{RANDOM}""#),
            r#""client_secret": "[redacted:client_secret]""#.into(),
        ),
        (format!("ghp_{RANDOM} x"), "[redacted:github-token] x".into()),
        (format!("\\nsk-ant-{RANDOM}."), "\\n[redacted:api-key].".into()),
        (format!("bot 12345:AA{RANDOM}"), "bot 12345[redacted:telegram-token]".into()),
        (format!("Bearer {RANDOM}"), "Bearer [redacted:authorization]".into()),
        (format!("eyJ{RANDOM}.e30.{RANDOM}."), "[redacted:jwt].".into()),
        ("redis://:p@ss1@db:1/0".into(), "redis://:[redacted:url-password]@db:1/0".into()),
        ("X_API_KEY='0123456789abcdef'".into(), "X_API_KEY='[redacted:X_API_KEY]'".into()),
        (
            format!("{BEGIN}\n{RANDOM}\nab==\n{END}\nnext"),
            format!("{BEGIN}\n{key}\n{key}\n{END}\nnext"),
        ),
        (
            format!("k:{BEGIN}\r\nk:Proc-Type: 4\r\nk:\r\nk:{RANDOM}\r\nk:{END}"),
            format!("k:{BEGIN}\r\nk:Proc-Type: 4\r\nk:\r\nk:{key}\r\nk:{END}"),
        ),
        (format!(r#""{BEGIN}\n{RANDOM}\n{END}\n""#), format!(r#""{BEGIN}{key}{END}\n""#)),
        (
            format!("\"{BEGIN}\\n\" +\n  \"{RANDOM}\\n\" +\n  \"{END}\""),
            format!("\"{BEGIN}\\n\" +\n  \"{key}\\n\" +\n  \"{END}\""),
        ),
    ];
    let kept = [
        format!("if text.startswith(\"{BEGIN}\"):\n    pass\nreturn is_valid_private_key_header"),
        format!(
            r#"http://localhost:8080?to=a@b.test API_KEY: settings.S3_KEY_2024 "page_token": "{RANDOM}""#
        ),
        format!("It starts with {BEGIN} and ends with {END}."),
        format!("task-{RANDOM} sk-fading-circle-container-inner ghp_{}", "x".repeat(36)),
        "postgres://postgres:postgres@db http://user:password@h http://h:80/a@b ssh://git@h:22"
            .into(),
        "https://${USER}:${PASS}@h API_KEY=os.getenv2(\"KEY\") TOKEN=$OTHER_TOKEN_2024".into(),
        "SECRET_KEY=your-secret-key-here CACHE_KEY=users-2024-v2-list Bearer authentication".into(),
    ];
    changed.into_iter().chain(kept.map(|text| (text.clone(), text))).collect()
}

#[test]
fn secrets_are_masked_by_name_and_other_text_is_not() {
    for (text, expected) in samples() {
        assert_eq!(masker().mask(&text), expected);
        assert_eq!(masker().mask(&expected), expected);
    }
}

#[test]
fn placeholders_and_ordinary_words_are_not_secrets() {
    for (name, value, is_secret) in [
        ("OPENAI_API_KEY", "lm-studio", false),
        ("OPENAI_API_KEY", "placeholder", false),
        ("OPENAI_API_KEY", "sk-no-key-required", false),
        ("STRIPE_SECRET_KEY", "your_stripe_key_here", false),
        ("POSTGRES_PASSWORD", "development", false),
        ("JIRA_PROJECT_KEY", "customer-portal", false),
        ("TOKEN_URL", "https://login.example.com/oauth2/token", false),
        ("GOOGLE_APPLICATION_CREDENTIALS", "/etc/app/key1.json", false),
        ("DATABASE_URL", "postgres://app:postgres@db/app", false),
        ("NEXT_PUBLIC_API_KEY", RANDOM, false),
        ("GIT_COMMIT", RANDOM, false),
        ("S3_KEY", "uploads/avatars", false),
        ("REGISTRY", "https://registry.test:4873/@scope/package", false),
        ("CONN", "Server=db;User Id=sa;Password=Str0ngPassw0rd;", true),
        ("JDBC", "jdbc:postgresql://db/app?user=a&password=Jdbc9Passw0rd", true),
        ("MONGO", "mongodb://app:ab/cd#Ef12345@db/app", true),
        ("SSHPASSPHRASE", "Ph9secret!", true),
        ("DATABASE_URL", "postgres://app:hunter2hunter2@db/app", true),
        ("DB_PASSWORD", "correct-horse-battery", true),
        ("SMTP_PASS", "qwfpgjluyarstdhn", true),
        ("STRIPE_KEY", "dummy-stripe-4711", true),
        ("STRIPE", RANDOM, true),
    ] {
        assert_eq!(!Secret::of_dotenv_entry(name, value).is_empty(), is_secret, "{name}={value}");
    }
}

#[test]
fn a_prompt_without_a_line_end_is_not_held_back() {
    for prompt in ["Password:", ">>> ", "Continue? [y/N]", "50%"] {
        assert_eq!(MaskStream::new(masker()).push(prompt), prompt);
    }
}

#[test]
fn masks_of_one_name_are_told_apart_by_their_lines() {
    let old = "a=x://u:first1@h\nb=x://u:second2@h\n";
    let mask = "[redacted:url-password]";
    let restored = |new: String| masker().restore(old.as_bytes(), new.as_bytes());
    let swapped = restored(format!("b=x://u:{mask}@other\na=x://u:{mask}@h\n")).unwrap();
    assert_eq!(swapped.text, b"b=x://u:second2@other\na=x://u:first1@h\n");
    assert!(restored(format!("c=x://u:{mask}@h\n")).is_err());
    assert!(restored("a=[redacted:DEPLOY_TOKEN]\n".into()).is_err());
    let quoted = masker().restore(b"", b"a=[redacted:DEPLOY_TOKEN]").unwrap();
    assert_eq!(quoted.unresolved.unwrap(), "[redacted:DEPLOY_TOKEN]");
}

#[test]
fn a_shortened_mask_or_a_moved_comment_mark_is_refused() {
    let old = b"X_TOKEN=0123456789abc\n#X_TOKEN=9876543210xyz\n";
    let restored =
        |new: &str| masker().restore(old, new.replace('M', "[redacted:X_TOKEN]").as_bytes());
    assert!(restored("X_TOKEN=[redacted]\n").is_err());
    assert!(restored("#X_TOKEN=M\nX_TOKEN=M\n").is_err());
    assert_eq!(restored("#X_TOKEN=M\n").unwrap().text, b"#X_TOKEN=9876543210xyz\n");
}

fn mixture() -> impl Strategy<Value = String> {
    let texts = samples().into_iter().map(|(text, _)| text);
    let bits = ["\n", " ", "é", "t0ps3", "ghp_", "://", "@", ":", "KEY=", BEGIN, END, RANDOM];
    let pieces = Vec::from_iter(texts.chain(bits.map(String::from)));
    proptest::collection::vec(select(pieces), 0..8).prop_map(|pieces| pieces.concat())
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..<_>::default() })]

    #[test]
    fn chunking_changes_nothing(text in mixture(), size in 1..12_usize) {
        let (masker, chars) = (masker(), Vec::from_iter(text.chars()));
        let mut stream = MaskStream::new(masker.clone());
        let out: String = chars.chunks(size).map(|chunk| stream.push(&String::from_iter(chunk))).collect();
        prop_assert_eq!(out + &stream.finish(), masker.mask(&text));
    }

    #[test]
    fn a_masked_text_restores_to_itself_and_has_its_lines(text in mixture()) {
        let shown = masker().mask(&text).into_owned();
        prop_assert_eq!(shown.lines().count(), text.lines().count());
        prop_assert_eq!(masker().restore(text.as_bytes(), shown.as_bytes()).unwrap().text, text.as_bytes());
    }
}
