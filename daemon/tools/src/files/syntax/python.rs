//! The errors in Python that its grammar accepts.

use tree_sitter::Node;

/// These go on in the next line only within brackets or after a backslash.
const ON_ONE_LINE: [&str; 5] = [
    "assignment",
    "augmented_assignment",
    "binary_operator",
    "boolean_operator",
    "comparison_operator",
];

/// The place and the cause of an error in a node that has parsed.
pub fn error<'a>(
    node: Node<'a>,
    children: &[Node<'a>],
    text: &str,
    in_brackets: bool,
) -> Option<(Node<'a>, &'static str)> {
    match node.kind() {
        "block" | "module" => misindented(node, children),
        "try_statement" => {
            let handles = |it: &Node| matches!(it.kind(), "except_clause" | "finally_clause");
            (!children.iter().any(handles)).then_some((node, "`try` needs `except` or `finally`"))
        }
        kind if !in_brackets && ON_ONE_LINE.contains(&kind) => {
            let is_broken = |pair: &&[Node]| {
                let between = text.get(pair[0].end_byte()..pair[1].start_byte());
                between.is_some_and(|it| it.contains('\n') && !it.contains('\\'))
            };
            let pair = children.windows(2).find(is_broken)?;
            Some((pair[0], "the line ends before its statement does"))
        }
        _ => None,
    }
}

/// Indentation is what an edit most often gets wrong.
fn misindented<'a>(node: Node<'a>, children: &[Node<'a>]) -> Option<(Node<'a>, &'static str)> {
    let statements = children.iter().filter(|child| child.is_named() && !child.is_extra());
    let statements = Vec::from_iter(statements.copied());
    let Some(first) = statements.first() else {
        return (node.kind() == "block").then_some((node, "an indented block must follow"));
    };
    let column = if node.kind() == "module" { 0 } else { first.start_position().column };
    let starts_a_line = |(at, it): &(usize, &Node)| {
        *at == 0 || statements[at - 1].end_position().row < it.start_position().row
    };
    let mut lines = statements.iter().enumerate().filter(starts_a_line);
    let (_, odd) = lines.find(|(_, it)| it.start_position().column != column)?;
    Some((*odd, "the indentation does not match the lines before"))
}
