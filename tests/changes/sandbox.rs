//! A worktree under the real bubblewrap.

use super::*;

#[test]
#[ignore = "needs bubblewrap: packaging/components/sandbox.sh"]
fn a_sandboxed_child_commits_and_installs_but_cannot_write_its_parents_tree() {
    for (folder, mounts) in [("", true), ("app", true), ("", false), ("app", false)] {
        let hermes = repository("mkdir app; echo old >a; echo old >app/a; echo deps >.gitignore");
        hermes.configure(&format!("terminal:\n  backend: sandbox\n  worktree_mounts: {mounts}"));
        let (start, git_dir) = (hermes.project.join(folder), hermes.project.join(".git"));
        let before = (files(&hermes.project), files(&git_dir));
        // In a script, where the guard does not see it.
        let script = format!(
            "cat {0}/a; echo new >{0}/a; touch {1}/objects/x {1}/x",
            start.display(),
            git_dir.display()
        );
        let goal = calls_prompt(&[
            write("/tmp/try.sh", &script),
            shell("sh /tmp/try.sh"),
            shell("echo new >a"),
            shell(
                "mkdir deps && touch deps/x ~/.cache/x && git commit -qam mine && git log --format=%s",
            ),
        ]);
        let mut spawn = hermes.command(&["spawn", "--wait", "--json", "--worktree", &goal]);
        let done = spawn.current_dir(&start).run().exits(0).json();
        let results = hermes.model.last(&goal).results();
        assert!(results[1]["output"].text().starts_with("old\n"), "{}", results[1]);
        assert_contains(results[1]["output"].text(), "Read-only file system");
        assert_eq!(results[3]["output"], "mine\nfirst");
        assert_eq!((files(&hermes.project), files(&git_dir)), before);

        let check = format!(
            "git log -1 && grep new a && ! grep old {0}/a && ! touch {0}/.git/objects/x",
            start.display()
        );
        hermes.run(&["merge", done["delegation_id"].text(), "--check", &check]).ok();
        assert_eq!(hermes.read(start.join("a")), "new\n");
    }
}
