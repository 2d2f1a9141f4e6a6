//! `delegate_task`, and the rules of the tree that it builds.

mod child;
mod completion;
mod ending;
mod ownership;
mod slots;
mod steer;
mod stop;
mod tool;

const TWO_LEVELS: &str = "delegation:\n  max_spawn_depth: 2";
const ONE_SLOT: &str = "delegation:\n  max_concurrent_children: 1";
