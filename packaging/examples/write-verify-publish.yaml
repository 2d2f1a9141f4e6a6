# One subagent writes, a second with fresh eyes verifies, and a third publishes only if that passed.
#
#   hermes spawn --tasks write-verify-publish.yaml --context "The topic is SQLite's WAL mode" --wait
tasks:
  - goal: Write an article on the topic, with examples that run, as drafts/article.md.
    setup: mkdir -p drafts posts
    check: test -s drafts/article.md

  - goal: >-
      Verify drafts/article.md. Run every command and example in it, look up every factual claim,
      and correct the draft where you can. Put whatever you could neither confirm nor correct in
      drafts/doubts.txt, one a line.
    after: [0]
    check: test ! -s drafts/doubts.txt
    # Honest doubts fail this task, and are not sent back to be argued away.
    check_retries: 0

  - goal: Publish drafts/article.md, unchanged, as posts/article.md.
    after: [1]
    check: cmp drafts/article.md posts/article.md
