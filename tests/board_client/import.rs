//! `migrate` on boards that are old, odd or damaged. The real program's are in `python_hermes`.

use super::{kanban, user, wait_status};
use crate::support::*;

/// It lacks most columns and tables, and a child comes before its parent.
const OLD_BOARD: &str = "
    CREATE TABLE tasks (id, title, assignee, status, created_at, skills);
    CREATE TABLE task_links (parent_id, child_id);
    INSERT INTO tasks VALUES ('t_0000000c', 'child', 'coder', 'todo', 1700000000.5, 'not json'),
        ('t_0000000a', 'parent', 'coder', 'running', 1700000001, NULL),
        ('t_0000000b', x'ff6f6464', NULL, 'pondering', NULL, NULL);
    INSERT INTO task_links VALUES ('t_0000000a', 't_0000000c'), ('t_gone', 't_0000000c');";

#[test]
fn imported_cards_start_only_when_released_and_a_damaged_board_holds_up_no_other() {
    let hermes = user();
    let (database, damaged) = (hermes.home.join("kanban.db"), "kanban/boards/bad/kanban.db");
    rusqlite::Connection::open(&database).unwrap().execute_batch(OLD_BOARD).unwrap();
    hermes.write(hermes.home.join(damaged), "this is not a database, and never was one");
    let before = std::fs::read(&database).unwrap();

    let planned = hermes.run(&["migrate", "--dry-run"]).exits(1);
    assert_contains(&planned.stdout, "import the board default, of 3 cards");
    assert!(hermes.try_rpc().is_none());
    let done = hermes.run(&["migrate"]).exits(1);
    assert_contains(&done.stdout, "import 3 new cards");
    assert_contains(&done.stderr, damaged);
    assert_contains(&done.stderr, "its status `pondering` is unknown");
    assert_contains(&hermes.run(&["migrate"]).stdout, "import 0 new cards");
    assert!(std::fs::read(&database).unwrap() == before);

    let cards = kanban(&hermes, &["list"]);
    assert_eq!(cards.column("status"), ["triage", "todo", "ready"]);
    assert_eq!(cards[1]["parents"], json!(["t_0000000a"]));
    assert_eq!(kanban(&hermes, &["runs", "t_0000000a"]), json!([]));
    assert_contains(&hermes.run(&["inbox"]).ok(), "hermes kanban release t_0000000a");
    kanban(&hermes, &["release", "--all"]);
    wait_status(&hermes, "t_0000000c", "done");
}

#[test]
fn a_link_to_a_later_card_survives_an_import_in_several_parts() {
    let hermes = user();
    let filler = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 1200)
        INSERT INTO tasks SELECT 't_f' || i, 'filler', NULL, 'done', 1700000002, NULL FROM n;
        INSERT INTO task_links VALUES ('t_f1200', 't_0000000c');";
    let database = rusqlite::Connection::open(hermes.home.join("kanban.db")).unwrap();
    database.execute_batch(&format!("{OLD_BOARD}{filler}")).unwrap();
    assert_contains(&hermes.run(&["migrate"]).ok(), "import 1203 new cards");
    let parents = kanban(&hermes, &["show", "t_0000000c"])["parents"].take();
    assert_eq!(parents, json!(["t_0000000a", "t_f1200"]));
}
