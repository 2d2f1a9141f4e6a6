//! Finding the person's files to which the links in a new worktree lead, so that no write gets there.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock, Weak};

use hermes_home::user_home;
use hermes_home::worktree::WorktreeBounds;
use hermes_sys::sync::lock;

/// Each target costs a mount. Beyond this many, folders above them stand in.
const MAX_TARGETS: usize = 200;
const KERNEL_FOLDERS: [&str; 4] = ["/dev", "/proc", "/run", "/sys"];

type Scan = OnceLock<BTreeSet<PathBuf>>;

pub fn is_python_environment(folder: &Path) -> bool {
    ["pyvenv.cfg", "conda-meta"].iter().any(|mark| folder.join(mark).exists())
}

/// Adds the targets of all links in the checkout and its layers to `bounds`.
pub fn add_targets(bounds: &mut WorktreeBounds, hermes_home: &Path) {
    // These hold what every command must be able to write.
    let shared = user_home().into_iter().chain([std::env::temp_dir(), "/var/tmp".into()]);
    let shared = Vec::from_iter(shared.flat_map(fs::canonicalize));
    let own = [bounds.project.clone(), hermes_home.canonicalize().unwrap_or(hermes_home.into())];
    let can_mount = |path: &Path| {
        !shared.iter().chain(&own).any(|it| it.starts_with(path))
            && !own.iter().any(|it| path.starts_with(it))
            && !KERNEL_FOLDERS.iter().any(|it| path.starts_with(it))
            && path.to_str().is_some()
    };
    let mut open = Vec::from_iter(bounds.overlays().into_iter().flat_map(|it| it.lower));
    let own_target = |link: PathBuf| {
        target_outside(&link, &bounds.own).or_else(|| reconnect(bounds, &link, &can_mount))
    };
    let mut own_targets =
        Some(BTreeSet::from_iter(links_in(&bounds.own).into_iter().filter_map(own_target)));
    let (mut environments, mut others) = (BTreeSet::new(), BTreeSet::new());
    while let Some(targets) = own_targets.take().or_else(|| Some(shared_scan(&open.pop()?))) {
        for target in targets.into_iter().filter(|it| can_mount(it)) {
            if !is_python_environment(&target) {
                others.insert(target);
            } else if environments.insert(target.clone()) {
                open.push(target);
            }
        }
    }
    others.retain(|path| !environments.iter().any(|it| path.starts_with(it)));
    let can_widen =
        |path: &Path| can_mount(path) && !environments.iter().any(|it| it.starts_with(path));
    bounds.links.read_only = widened(others, &can_widen);
    bounds.links.environments = environments.into_iter().collect();
}

/// Leaves out the paths within others, and replaces the deepest by their folders until few are left.
fn widened(mut paths: BTreeSet<PathBuf>, can_widen: &dyn Fn(&Path) -> bool) -> Vec<PathBuf> {
    let depth = |path: &Path| path.components().count();
    let mut deepest = paths.iter().map(|path| depth(path)).max().unwrap_or(0);
    loop {
        let mut outermost = Vec::from_iter(paths);
        outermost.dedup_by(|inner, outer| inner.starts_with(outer));
        if outermost.len() <= MAX_TARGETS || deepest == 0 {
            return outermost;
        }
        let widen = |path: PathBuf| match path.parent() {
            Some(above) if depth(&path) == deepest && can_widen(above) => above.to_owned(),
            _ => path,
        };
        paths = outermost.into_iter().map(widen).collect();
        deepest -= 1;
    }
}

/// Worktrees that start together share one walk of each large folder.
fn shared_scan(folder: &Path) -> BTreeSet<PathBuf> {
    static RUNNING: Mutex<BTreeMap<PathBuf, Weak<Scan>>> = Mutex::new(BTreeMap::new());
    let mut running = lock(&RUNNING);
    running.retain(|_, scan| scan.strong_count() > 0);
    let scan = running.get(folder).and_then(Weak::upgrade).unwrap_or_default();
    running.insert(folder.into(), Arc::downgrade(&scan));
    drop(running);
    let targets = || links_in(folder).iter().filter_map(|it| target_outside(it, folder)).collect();
    scan.get_or_init(targets).clone()
}

fn links_in(top: &Path) -> Vec<PathBuf> {
    let (mut links, mut open) = (Vec::new(), vec![top.to_owned()]);
    while let Some(folder) = open.pop() {
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            let Ok(kind) = entry.file_type() else { continue };
            if kind.is_symlink() {
                links.push(entry.path());
            } else if kind.is_dir() && entry.file_name() != ".git" {
                open.push(entry.path());
            }
        }
    }
    links
}

fn target_outside(link: &Path, top: &Path) -> Option<PathBuf> {
    link.canonicalize().ok().filter(|it| !it.starts_with(top) && (it.is_file() || it.is_dir()))
}

/// Returns where a relative link of the checkout leads from the project. If that lies beside the
/// project, a link beside the checkout makes it lead there from the worktree too.
fn reconnect(
    bounds: &WorktreeBounds,
    link: &Path,
    can_protect: &dyn Fn(&Path) -> bool,
) -> Option<PathBuf> {
    let way = link.parent()?.strip_prefix(&bounds.own).ok()?.join(fs::read_link(link).ok()?);
    let target = target_outside(&bounds.project.join(&way), &bounds.project)?;
    let mut depth = 0;
    for part in way.components().filter(|_| can_protect(&target)) {
        match part {
            Component::Normal(name) if depth == -1 => {
                // Another link may have needed the same one.
                let _ = symlink(bounds.project.with_file_name(name), bounds.folder().join(name));
                break;
            }
            Component::Normal(_) if depth >= 0 => depth += 1,
            Component::ParentDir => depth -= 1,
            Component::CurDir => {}
            _ => break,
        }
    }
    Some(target)
}
