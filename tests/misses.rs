//! What a model is told when a call does not find what it meant, or breaks something.

use crate::support::*;

const GIT: &str = "git -c user.name=T -c user.email=t@example.com";

fn user() -> Hermes {
    Hermes::new(scripted_calls)
}

fn replace(path: &str, old: &str, new: &str) -> Value {
    json!({"path": path, "old_string": old, "new_string": new})
}

fn by_name(pattern: &str) -> Value {
    json!({"pattern": pattern, "target": "files"})
}

#[test]
fn a_patch_that_does_not_fit_shows_the_nearest_lines() {
    let hermes = user();
    let filler = |word: &str| String::from_iter((0..30).map(|n| format!("{word}_{n} = {n}\n")));
    let total = "def total(items):\n    return sum(item.price for item in items)\n";
    hermes.write("shop.py", format!("{}{total}{}", filler("above"), filler("below")));
    let mut agent = ScriptedAgent::new(&hermes);
    let hunk = "*** Begin Patch\n*** Update File: shop.py\n def totals(things):\n\
                -    return sum(it.price for it in things)\n+    return 0\n*** End Patch";
    for arguments in [
        replace("shop.py", "def totals(items):\n    return sum(i.price for i in items)", "pass"),
        replace("shop.py", "sum(item.cost for item", "max(item.cost for item"),
        json!({"patch": hunk}),
    ] {
        let result = agent.call("patch", arguments);
        assert_contains(result["error"].text(), "not in the file");
        let told = hermes.model.last(&agent.name).last_text();
        assert_contains(&told, "\n31|def total(items):\n32|    return sum(item.price for item in");
        assert!(told.lines().count() <= 8, "{told}");
    }
    let result = agent.call("patch", replace("shop.py", "class Warehouse(Base):", "class W:"));
    assert_contains(result["error"].text(), "nor anything like it");
}

#[test]
fn a_patch_that_is_sent_again_is_said_to_be_applied() {
    let hermes = user();
    hermes.write("a.txt", "one\nlimit = 10\nthree\nfour\nfive\nsix\n");
    let mut agent = ScriptedAgent::new(&hermes);
    let v4a = |body: &str| json!({"patch": format!("*** Begin Patch\n{body}\n*** End Patch")});
    for arguments in [
        replace("a.txt", "= 10", "= 20"),
        v4a("*** Update File: a.txt\n-one\n+first"),
        v4a("*** Update File: a.txt\n three\n-four\n five"),
        v4a("*** Add File: b.txt\n+new"),
    ] {
        assert_eq!(agent.call("patch", arguments.clone())["success"], true);
        assert_contains(agent.call("patch", arguments)["error"].text(), "already applied");
    }
    for arguments in [replace("a.txt", "seven", "e"), v4a("*** Update File: a.txt\n five\n-sixx")] {
        assert_lacks(agent.call("patch", arguments)["error"].text(), "already applied");
    }
}

#[test]
fn new_text_in_another_place_does_not_make_a_patch_applied() {
    let hermes = user();
    hermes.write("m.py", "def load():\n    return None\n\ndef save():\n    return write(y)\n");
    let mut agent = ScriptedAgent::new(&hermes);
    let hunk = "*** Begin Patch\n*** Update File: m.py\n@@ def save():\n\
                -    return write(x)\n+    return None\n*** End Patch";
    for arguments in [
        replace("m.py", "    return write(x)", "    return None"),
        replace("m.py", "def save():\n    return write(x)", "def save():"),
        replace("m.py", "return write(x)", "return write"),
        json!({"patch": hunk}),
    ] {
        let result = agent.call("patch", arguments);
        assert_lacks(result["error"].text(), "already applied");
        assert_contains(result["nearest"].text(), "5|    return write(y)");
    }
    let unlike = agent.call("patch", replace("m.py", "    z = 99", "    return None"));
    assert_lacks(unlike["error"].text(), "already applied");
    let by_another = agent.call("patch", replace("m.py", "return write(x)", "return write(y)"));
    assert_contains(by_another["error"].text(), "already applied");
}

#[test]
fn a_path_that_is_not_there_offers_near_names() {
    let hermes = user();
    hermes.write(".gitignore", "build/\n");
    for path in ["re\u{301}sume\u{301}.txt", "README.md", "src/lib/parser.ts", "build/out.log"] {
        hermes.write(path, "text\n");
    }
    let mut agent = ScriptedAgent::new(&hermes);
    for (path, offered) in [
        (
            "résumé.txt",
            "re\u{301}sume\u{301}.txt (in another Unicode form: re\\u0301sume\\u0301.txt)",
        ),
        ("readme.md", "README.md"),
        ("src/lib/parser.js", "src/lib/parser.ts"),
        ("src/libs/parsre.ts", "src/lib/parser.ts"),
        ("src/parser.ts", "src/lib/parser.ts"),
        ("build/outs.log", "build/out.log"),
    ] {
        for (tool, arguments) in [
            ("read_file", json!({"path": path})),
            ("patch", replace(path, "text", "more")),
            ("search_files", json!({"path": path, "pattern": "text"})),
        ] {
            let expected = format!("does not exist; did you mean {offered}?");
            assert_contains(agent.call(tool, arguments)["error"].text(), &expected);
        }
    }
    for (tool, arguments) in [
        ("search_files", json!({"path": "scr", "pattern": "text"})),
        ("terminal", json!({"workdir": "scr", "command": "ls"})),
    ] {
        assert_contains(agent.call(tool, arguments)["error"].text(), "; did you mean src?");
    }
    let unlike = agent.call("read_file", json!({"path": "nothing/like/it"}));
    assert_contains(unlike["error"].text(), "does not exist; search_files");
}

#[test]
fn a_search_by_name_that_finds_nothing_says_where_else_the_text_is() {
    let hermes = user();
    hermes.write("src/cart.py", "def add_item(cart):\n");
    hermes.write("Cafe\u{301}.md", "");
    let mut agent = ScriptedAgent::new(&hermes);
    for (pattern, hint) in [
        ("add_item", "occurs in the contents of src/cart.py"),
        ("*add_item(*", "occurs in the contents of src/cart.py"),
        ("remove_item", "or that text in its contents"),
        ("café", "did you mean Cafe\u{301}.md"),
    ] {
        let result = agent.call("search_files", by_name(pattern));
        assert_eq!(result["files"], json!([]));
        assert_contains(result["hint"].text(), hint);
    }
}

#[test]
fn a_search_covers_what_git_tracks_and_names_what_it_left_out() {
    let hermes = user();
    hermes.write(".gitignore", "dist/\n*.log\n");
    let tracked = [".circleci/config.yml", ".github/ci.yml", ".npmrc", "dist/kept.js", "kept.log"];
    for path in tracked.iter().chain(&[".cache/x", ".circleci/new.yml", "dist/out.js", "run.log"]) {
        hermes.write(path, "OLD_FLAG\n");
    }
    hermes.write("picture.png", "\0OLD_FLAG");
    hermes.write("service/.env", "DB_PASSWORD=hunter2-OLD-hunter2\n");
    let mut agent = ScriptedAgent::new(&hermes);
    agent.output(format!("git init -q && git add -f {} service", tracked.join(" ")));

    let result = agent.call("search_files", json!({"pattern": "OLD_FLAG"}));
    let mut expected = Vec::from(tracked);
    expected.insert(1, ".circleci/new.yml");
    assert_eq!(result["matches"].column("path"), expected);
    for part in [".cache/", "dist/out.js", "run.log", "binary files: 1"] {
        assert_contains(result["left_out"].text(), part);
    }
    let within = agent.call("search_files", json!({"pattern": "OLD_FLAG", "path": ".github"}));
    assert_eq!((&within["total_count"], &within["left_out"]), (&json!(1), &Value::Null));
    let secret = agent.call("search_files", json!({"pattern": "DB_PASS"})).to_string();
    assert!(secret.contains("service/.env") && !secret.contains("hunter2"), "{secret}");

    agent.output("ln -s service linked && git add linked");
    for glob in ["", "*.js"] {
        let result = agent.call("search_files", json!({"pattern": "x", "file_glob": glob}));
        assert_contains(
            result["left_out"].text(),
            "links to folders, unless given as path: linked",
        );
    }
    let two_lines = agent.call("search_files", json!({"pattern": r"a\nb"}));
    assert_contains(two_lines["error"].text(), "search for one of the lines");
}

#[test]
fn an_edit_that_breaks_the_syntax_says_so() {
    let hermes = user();
    let mut agent = ScriptedAgent::new(&hermes);
    let python = "def f(x):\n    a = 1  # one\n  # odd\n    if x: a = 2; b = 3\n    return a\n";
    for (path, good, old, new, line) in [
        ("a.py", python, "f(x):", "f(x)", 1),
        ("b.py", python, "    return", "      return", 5),
        ("c.py", "if x:\n    y()\n", "    y", "y", 1),
        ("d.py", python, "    return", "  return", 5),
        ("e.py", "try:\n    a()\nfinally:\n    b()\nc()\n", "finally:\n    b()\n", "", 1),
        ("f.py", "x = 1\ny = (2 +\n  3) + \\\n  4\n", "= 1", "=", 1),
        ("g.py", "def f[T=int](a=[1]): ...\nb = 1\n", "= 1", "= = 1", 2),
        ("b.jsx", "a = <a href=\"?a=1&b=2\">Q&A & more</a>;\nf(a && b);\n", "b);", "b;", 2),
        ("b.ts", "export type * from 'x';\ninterface I<in out T> {}\nf(1);\n", "(1)", "(1", 3),
        ("b.rs", "unsafe extern \"C\" { pub safe fn f(); }\nfn g() { f(); }\n", "{ f()", "{ f(", 2),
        ("a.sh", "for i do echo $i; done\nls\n", "ls", "ls )", 2),
        ("a.ipynb", "{\"cells\": []}", "[]", "[", 1),
        ("a.js", "const a = <b>x</b>;\nf(a);\n", "f(a)", "f(a", 2),
        ("a.ts", "let a = <T>b;\nlet c: number = 1;\n", "= 1", "= = 1", 2),
        ("a.rs", "fn f() {\n    g(1);\n}\n", "g(1)", "g(1", 2),
        ("a.go", "package a\nvar x = 1", "= 1", "= = 1", 2),
        ("tool", "#!/usr/bin/env bash\nif true; then\n  ls\nfi\n", "fi\n", "", 3),
        ("a.json", "\u{feff}{\r\n\"a\": 1\r\n}", "1", "1,", 3),
        ("tsconfig.json", "// fine\n{\"a\": 1,}", "1,", "1 2", 2),
        ("a.yml", "a: !Ref b\nc: [1]\n---\nd: 1\n", "c: [1]", "c: 1: 2", 2),
        ("a.toml", "[a]\nb = 1\n", "b = 1", "b = one", 2),
    ] {
        let written = agent.call("write_file", json!({"path": path, "content": good}));
        assert_eq!(written["syntax_error"], Value::Null, "{path}");
        let broken = agent.call("patch", replace(path, old, new));
        assert_eq!(broken["success"], true, "{broken}");
        assert_contains(&broken["syntax_error"].to_string(), &format!("/{path}:{line}: "));
    }
    let fresh = agent.call("write_file", json!({"path": "new.json", "content": "{"}));
    assert_contains(fresh["syntax_error"].text(), "new.json:1: ");
    // An error that was there before is not this edit's.
    assert_eq!(agent.call("patch", replace("a.rs", "fn f", "fn h"))["syntax_error"], Value::Null);
}

#[test]
fn editors_pagers_and_prompts_end_at_once_with_a_hint() {
    let hermes = user();
    let waits = ["EDITOR", "VISUAL", "GIT_EDITOR", "PAGER", "GIT_PAGER", "GIT_ASKPASS"];
    let mut agent = ScriptedAgent::with_env(&hermes, &waits.map(|it| (it, "sleep 600 #".into())));
    agent.output("git init -q && echo a > a && git add a");
    let bare = agent.shell(format!("{GIT} commit"));
    assert_eq!(bare["exit_code"], 1);
    assert_contains(bare["output"].text(), "No editor can open here");
    agent.output(format!("{GIT} commit -qm first && {GIT} commit --amend && $EDITOR a"));
    let log = agent.call("terminal", json!({"command": "git log --format=%s", "pty": true}));
    assert_eq!(log["output"], "first");
    let own =
        format!("GIT_EDITOR='sed -i s/first/own/' {GIT} commit -q --amend; git log --format=%s");
    assert_eq!(agent.output(own), "own");

    for (command, pty) in [
        ("echo url=http://127.0.0.1:1 | git credential fill", false),
        ("printf 'Go on? [y/N] '; read answer", false),
        ("for n in 1 2 3 4; do read -p 'Name: ' name; done", true),
        (r"printf '\033[?1049hpage 1'; sleep 600", true),
        (r"printf 'page 1\n\033[7m--More--\033[27m'; sleep 600", true),
        (r"printf '\033[?1h\033=\033[H\033[2Jtop\n'; sleep 600", true),
        ("echo 'Password: Traceback'; echo EOFError; false", true),
        (r"printf 'Vim: Warning: Input is not from a terminal\ntext\033[1;1H'; sleep 600", false),
    ] {
        let result = agent.call("terminal", json!({"command": command, "pty": pty}));
        assert_ne!(result["exit_code"], 0, "{result}");
        assert_contains(&result["note"].to_string(), "Nobody can answer");
    }
    assert_eq!(agent.shell("echo 'error: no'; false")["note"], Value::Null);

    for command in [
        "echo b > a; git add -p",
        "touch u; printf 'What now> Bye.\\n'",
        "rm -i a; ls",
        "read -p Go x; :",
    ] {
        let result = agent.shell(command);
        assert_eq!(result["exit_code"], 0, "{result}");
        assert_contains(&result["note"].to_string(), "Nobody can answer");
    }
    hermes.write("ask.sh", "read -p 'Go on? [y/N] ' answer </dev/tty\n");
    for command in ["cat ask.sh", "yes | git add -p", "echo y | rm -i u"] {
        assert_eq!(agent.shell(command)["note"], Value::Null, "{command}");
    }
}

#[test]
fn a_timeout_says_what_to_do() {
    let hermes = user();
    let mut agent = ScriptedAgent::new(&hermes);
    let result = agent.call("terminal", json!({"command": "sleep 600", "timeout": 1}));
    ["up to 600", "`background`"].iter().for_each(|it| assert_contains(result["note"].text(), it));
    assert_contains(result["error"].text(), "after 1 second,");
    let command = r"printf '\033[?1049h'; while sleep 0.1; do printf .; done";
    let result = agent.call("terminal", json!({"command": command, "timeout": 1, "pty": true}));
    assert_contains(result["note"].text(), "full-screen program");
}
