//! Worktree, merge, `--branch` and undo on each kind of repository.

use super::*;

/// `make` runs in the empty project and leaves it clean, with a committed file `FILE` of nine
/// numbered lines. `probe` must print the same there and in a worktree.
struct RepoKind {
    name: &'static str,
    make: &'static str,
    file: &'static str,
    probe: &'static str,
    /// Must succeed on the branch `work`, which the project has not checked out.
    on_branch: &'static str,
}

const PLAIN: RepoKind = RepoKind {
    name: "",
    make: "",
    file: "a",
    probe: "true",
    on_branch: "git show work:a | grep -q two",
};
const PRELUDE: &str = "git config --global user.name Me; git config --global user.email me@example.com
    git config --global init.defaultBranch main; git config --global protocol.file.allow always
    save() { git add -A; git commit -qm \"${1:-first}\"; }
    origin() { git init -q \"$@\" ../origin; (cd ../origin; mkdir far; echo f >far/f; seq 9 >a; save zero; echo b >b; save); }";

const KINDS: [RepoKind; 16] = [
    RepoKind {
        name: "branches, tags and remotes",
        make: "origin; git clone -q ../origin .; git remote set-url origin ../origin; git tag -am v1 v1.6.0; git branch hermes",
        probe: "git describe; git diff --stat main origin; git rev-parse hermes main@{upstream}; git ls-remote origin main",
        ..PLAIN
    },
    RepoKind { name: "linked worktree", make: "origin; git -C ../origin worktree add -q ../project", ..PLAIN },
    RepoKind { name: "shallow", make: "origin; git clone -q --depth 1 file://$PWD/../origin .", ..PLAIN },
    RepoKind { name: "sha256", make: "origin --object-format=sha256; git clone -q ../origin .", ..PLAIN },
    RepoKind { name: "split index", make: "origin; git clone -q ../origin .; git update-index --split-index", ..PLAIN },
    RepoKind { name: "separate git folder", make: "git init -q --separate-git-dir ../git; seq 9 >a; save", ..PLAIN },
    RepoKind {
        name: "sparse and partial",
        make: "origin; git -C ../origin config uploadpack.allowFilter true
               git clone -q --filter=blob:none --sparse file://$PWD/../origin .",
        probe: "ls; git sparse-checkout list; git ls-files -t 2>&-",
        on_branch: "git show work:a | grep -q two; test \"$(git rev-parse work:far)\" = \"$(git rev-parse main:far)\"",
        ..PLAIN
    },
    RepoKind {
        name: "sparse index",
        make: "origin; git clone -q ../origin .; git sparse-checkout set --sparse-index near",
        probe: "ls; git ls-files -t 2>&-",
        on_branch: "git show work:a | grep -q two; git show work:far/f",
        ..PLAIN
    },
    RepoKind {
        name: "submodules",
        make: "origin; git init -q; git submodule -q add ../origin lib; git submodule -q add ../origin unused; seq 9 >a; save
               git submodule -q deinit unused",
        probe: "git submodule status | cut -d' ' -f1-3; cat lib/b; git -C lib log --format=%s; ls unused",
        on_branch: "git show work:a | grep -q two; test \"$(git rev-parse work:lib)\" = \"$(git rev-parse main:lib)\"",
        ..PLAIN
    },
    RepoKind {
        name: "ignore rules",
        make: "git init -q; mkdir -p ~/.config/git; echo '*.global' >~/.config/git/ignore; echo '*.local' >.git/info/exclude; seq 9 >a; save",
        probe: "git check-ignore x.global x.local",
        ..PLAIN
    },
    RepoKind {
        name: "an excludes file",
        make: "git init -q; echo '*.mine' >~/rules; git config --global core.excludesFile '~/rules'; seq 9 >a; save",
        probe: "git check-ignore x.mine",
        ..PLAIN
    },
    RepoKind {
        name: "CRLF by attribute",
        make: "git init -q; echo 'a text eol=crlf' >.gitattributes; seq 9 | sed 's/$/\\r/' >a; save 2>/dev/null",
        probe: "git ls-files --eol a",
        on_branch: "git show work:a | grep -qx two",
        ..PLAIN
    },
    RepoKind {
        name: "autocrlf",
        make: "origin; git config --global core.autocrlf true; git clone -q ../origin .",
        probe: "git ls-files --eol a",
        on_branch: "git show work:a | grep -qx two",
        ..PLAIN
    },
    RepoKind {
        name: "committed with CRLF",
        make: "git init -q; seq 9 | sed 's/$/\\r/' >a; save; echo '* text=auto' >.gitattributes; save rules",
        on_branch: "git show work:a | grep -q $'two\\r'",
        ..PLAIN
    },
    RepoKind {
        name: "a filter that keeps the size",
        make: "git init -q; echo 'tr 0-9a-z 1-90b-za' >hide; git config filter.shift.clean 'sh hide'
               git config filter.shift.smudge 'tr 1-90b-za 0-9a-z'; git config filter.shift.required true
               echo 'a filter=shift' >.gitattributes; seq 9 >a; save",
        probe: "cat a",
        on_branch: "git cat-file -p work:a | grep -qx uxp",
        ..PLAIN
    },
    RepoKind {
        name: "a locally changed file that git is told to skip",
        make: "git init -q; seq 9 >a; echo shared >settings; save; git update-index --skip-worktree settings; echo mine >settings",
        probe: "cat settings",
        on_branch: "git show work:a | grep -q two; git show work:settings | grep -qx shared",
        ..PLAIN
    },
];

const WITH_PROGRAMS: [RepoKind; 2] = [
    RepoKind {
        name: "Git LFS",
        make: "git init -q; git lfs install >/dev/null; git lfs track a '*.big' >/dev/null; echo old >a; save zero
               seq 9 >a; head -c 70000000 /dev/zero >model.big; save",
        probe: "git lfs ls-files; wc -c model.big; git cat-file --filters main~:a",
        on_branch: "git cat-file -p work:a | grep -q '^oid sha256:'; git cat-file --filters work:a | grep -q two; git lfs fsck work >/dev/null",
        ..PLAIN
    },
    RepoKind {
        name: "git-crypt",
        make: "git init -q; git-crypt init >/dev/null 2>&1; echo 'a filter=git-crypt diff=git-crypt' >.gitattributes; seq 9 >a; save",
        probe: "cat a; git-crypt status",
        on_branch: "for commit in work work~; do git cat-file -p $commit:a | grep -qa GITCRYPT; done; git cat-file --filters work:a | grep -q two",
        ..PLAIN
    },
];

fn check_merge_branch_and_undo(kind: &RepoKind, config: &str) {
    let RepoKind { name, make, file, probe, on_branch } = kind;
    println!("{name}");
    let hermes = Hermes::with_config(config, scripted_calls);
    sh(&hermes, &format!("{PRELUDE}\n{make}"));
    let (probe, before) =
        (format!("git status --short; git log --format=%s; {probe}"), files(&hermes.project));
    let expected = sh(&hermes, &probe);
    let lines = || sh(&hermes, &format!("tr -d '\\r' <{file} | xargs"));

    // One task commits its work, and the other does not.
    let first = calls_prompt(&[
        shell(&probe),
        shell(format!("sed -i s/2/two/ {file}; git commit -qam 'Say two'")),
    ]);
    let tasks = json!([{"goal": first, "worktree": true}, worktree_task("echo new >new")]);
    let delegation = delegate(&hermes, tasks);
    assert_eq!(hermes.model.last(&first).results()[0]["output"], expected.trim_end());
    assert_eq!(files(&hermes.project), before);

    sh(&hermes, &format!("sed -i s/8/eight/ {file}"));
    let edited = files(&hermes.project);
    let merged = hermes.json(&[
        "merge",
        &delegation,
        "--check",
        &format!("grep two {file} && grep eight {file}"),
    ]);
    assert_eq!(
        (merged["files"].column("path"), &merged["notes"]),
        (vec![json!(file), json!("new")], &json!([]))
    );
    assert_eq!(lines(), "1 two 3 4 5 6 7 eight 9\n");
    assert_eq!(
        hermes.read(file).matches('\r').count(),
        edited[Path::new(file)].1.iter().filter(|&&byte| byte == b'\r').count()
    );
    hermes.run(&["undo", &delegation]).ok();
    assert_eq!(files(&hermes.project), edited);

    hermes
        .run(&[
            "merge",
            &delegation,
            "--branch",
            "work",
            "--check",
            &format!("grep two {file} && ! grep eight {file}"),
        ])
        .ok();
    assert_eq!(files(&hermes.project), edited);
    sh(&hermes, on_branch);
    assert_eq!(
        sh(
            &hermes,
            "git log --format=%an HEAD..work; git log -1 --format=%s work~; git diff --name-only HEAD work"
        ),
        format!("Me\nMe\nSay two\n{file}\nnew\n")
    );

    sh(&hermes, &format!("git checkout -q {file}"));
    let turn = hermes.json(&["-z", &calls_prompt(&[shell(format!("echo ruined >{file}"))])]);
    hermes.run(&["undo", turn["session_id"].text()]).ok();
    assert_eq!(files(&hermes.project), before);
}

#[test]
fn each_kind_of_repository_has_worktrees_merges_branches_and_undos() {
    std::thread::scope(|scope| {
        for kinds in KINDS.chunks(8) {
            scope.spawn(|| kinds.iter().for_each(|kind| check_merge_branch_and_undo(kind, "")));
        }
    });
}

#[test]
#[ignore = "needs git-lfs, git-crypt and bubblewrap: packaging/components/git-filters.sh"]
fn git_lfs_and_git_crypt_work_on_both_backends() {
    for config in ["", "terminal:\n  backend: sandbox"] {
        WITH_PROGRAMS.iter().for_each(|kind| check_merge_branch_and_undo(kind, config));
    }
}

#[test]
fn merge_attributes_and_drivers_are_honoured_in_the_files_and_on_a_branch() {
    let rules = "printf 'NEWS merge=union\\nsum merge=add\\nwhole -merge\\n' >.gitattributes
        git config merge.add.driver 'echo $(($(cat %A) + $(cat %B) - $(cat %O))) >%A'; echo 0 >NEWS; echo 10 >sum; seq 9 >whole";
    for branch in [false, true] {
        let hermes = repository(rules);
        let tasks = [
            "echo 1 >>NEWS; echo 11 >sum; sed -i s/1/one/ whole",
            "echo 2 >>NEWS; echo 15 >sum",
            "sed -i s/9/nine/ whole",
        ];
        let done = run_tasks(&hermes, json!(tasks.map(worktree_task)));
        let [one, two, three] = [0, 1, 2].map(|index| done["subagent_ids"][index].text());
        let merge = |ids: &[&str]| {
            hermes.run(
                &[
                    &["merge", "--json"][..],
                    ids,
                    if branch { &["--branch", "work"][..] } else { &[] },
                ]
                .concat(),
            )
        };
        assert_eq!(merge(&[one, two, three]).exits(1).json()["conflicts"], json!(["whole"]));
        merge(&[one, two]).exits(0);
        let shown = if branch { "git show work:NEWS work:sum" } else { "cat NEWS sum" };
        assert_eq!(sh(&hermes, shown), "0\n1\n2\n16\n");
    }
}

#[test]
fn a_file_written_with_the_wrong_line_ends_is_merged_with_the_right_ones() {
    let hermes = repository(
        "echo '*.bat text eol=crlf' >.gitattributes; printf '1\\r\\n2\\r\\n3\\r\\n4\\r\\n' >run.bat",
    );
    let delegation = delegate(
        &hermes,
        json!([worktree_task("printf 'one\\n2\\n3\\n4\\n' >run.bat; echo new >new.bat")]),
    );
    sh(&hermes, "sed -i s/4/four/ run.bat");
    hermes.run(&["merge", &delegation]).ok();
    assert_eq!(sh(&hermes, "cat run.bat new.bat"), "one\r\n2\r\n3\r\nfour\r\nnew\r\n");
}

#[test]
fn edits_in_a_submodule_are_merged_into_its_files_and_no_branch() {
    let hermes = Hermes::new(scripted_calls);
    sh(
        &hermes,
        &format!("{PRELUDE}\norigin; git init -q; git submodule -q add ../origin lib; save"),
    );
    let delegation =
        delegate(&hermes, json!([worktree_task("cd lib; echo more >>b; git commit -qam more")]));
    assert_contains(
        &hermes.run(&["merge", &delegation, "--branch", "work"]).fails(1),
        "lib/b; merge without a branch",
    );
    assert_contains(
        hermes.json(&["merge", &delegation])["notes"][0].text(),
        "commits in the submodule lib",
    );
    assert_eq!(sh(&hermes, "git -C lib status --short; cat lib/b"), " M b\nb\nmore\n");
}

#[test]
fn changing_a_sparse_checkout_changes_no_file() {
    let hermes = Hermes::new(scripted_calls);
    sh(
        &hermes,
        &format!(
            "{PRELUDE}\ngit init -q; mkdir near far; echo n >near/n; echo f | tee far/f >far/g; save; git sparse-checkout set near"
        ),
    );
    let delegation =
        delegate(&hermes, json!([worktree_task("git sparse-checkout set far; echo more >>far/f")]));
    assert_eq!(hermes.json(&["diff", &delegation])["parts"][0]["files"].column("path"), ["far/f"]);
    hermes.run(&["merge", &delegation, "--branch", "work"]).ok();
    assert_eq!(sh(&hermes, "git diff --name-status main work"), "M\tfar/f\n");
}

#[test]
fn a_branch_keeps_each_tasks_commits_without_the_users_uncommitted_files() {
    let hermes = repository("seq 9 >a");
    sh(&hermes, "sed -i s/9/mine/ a; echo private >notes; echo staged >staged; git add staged");
    let careless = "git status --short; sed -i s/1/one/ a; git add -A; git commit -qm 'Say one' -m 'With a body.'
        echo b >b; git add b; git commit -q --author 'Other <other@example.com>' -m 'Add b'; echo c >c";
    let goal = format!("{}\nAdd retries", calls_prompt(&[shell(careless)]));
    let tasks = json!([{"goal": goal, "worktree": true}, worktree_task("echo d >d")]);
    let done = run_tasks(&hermes, tasks);
    assert_eq!(hermes.model.last(&goal).last_result()["output"], " M a\n?? notes\n?? staged");
    hermes.run(&["merge", done["delegation_id"].text(), "--branch", "work"]).ok();
    let log = sh(
        &hermes,
        "git fsck --no-dangling; git log --reverse --name-only --format='%an %<(7,trunc)%s' main..work | grep .",
    );
    assert_eq!(log, "Me Say one\na\nOther Add b  \nb\nMe Call:..\nc\nMe Call:..\nd\n");
    assert_eq!(
        sh(&hermes, "git show work:a | xargs; git log -1 --format=%b work~3"),
        "one 2 3 4 5 6 7 8 9\nWith a body.\n\n"
    );
}

#[test]
fn a_task_is_told_what_the_one_before_it_changed_and_can_see_that() {
    let hermes = repository("echo 1 >price.py");
    let mut review = worktree_task("git diff --stat main");
    review["after"] = json!([0]);
    let done =
        run_tasks(&hermes, json!([worktree_task("echo 2 >price.py; git commit -qam two"), review]));
    let (request, commit) =
        (hermes.model.last(review["goal"].text()), sh(&hermes, "git rev-parse --short=12 main"));
    let told = format!(
        "The work of {} is here, uncommitted on top of commit {}; it changed price.py.",
        done["subagent_ids"][0].text(),
        commit.trim()
    );
    assert_contains(&request.system, &told);
    assert_contains(request.last_result()["output"].text(), "price.py | 2");
}

#[test]
#[ignore = "needs root, to put another program in git's place: packaging/components/git-filters.sh"]
fn too_old_a_git_is_refused_before_any_request_and_doctor_says_so() {
    let hermes = repository("");
    hermes.write("../old", "#!/bin/sh\necho git version 2.34.1\n");
    let script = "chmod +x ../old; unshare -m sh -c 'mount --bind ../old $(PATH=/usr/local/bin:/usr/bin command -v git)
        hermes spawn --worktree work; hermes doctor; true' 2>&1";
    let printed = sh(&hermes, script);
    assert_contains(&printed, "nothing was spawned: task 0: worktree: ");
    assert_eq!(
        printed.matches("is version 2.34.1, and merging needs git 2.38").count(),
        2,
        "{printed}"
    );
    assert!(hermes.model.requests().is_empty());
}

#[test]
fn a_branch_lacks_a_file_that_its_task_stopped_tracking() {
    for then in
        ["git add .gitignore; git commit -qm untrack; echo new >keys", "echo new >keys", "true"]
    {
        let hermes = repository("echo old >keys");
        let task =
            worktree_task(&format!("git rm -q --cached keys; echo keys >.gitignore; {then}"));
        hermes.run(&["merge", &delegate(&hermes, json!([task])), "--branch", "work"]).ok();
        assert_eq!(
            sh(&hermes, "git log --format= --name-status main..work"),
            "A\t.gitignore\nD\tkeys\n"
        );
    }
}

#[test]
fn a_piped_diff_says_which_files_a_filter_keeps_git_from_applying() {
    let hermes = repository(
        "git config filter.up.clean 'tr a-z A-Z'; echo 'a filter=up' >.gitattributes; echo old >a",
    );
    let delegation = delegate(&hermes, json!([worktree_task("echo new >a")]));
    assert_contains(&hermes.run(&["diff", &delegation]).exits(1).stderr, "`hermes merge` for: a");
}
