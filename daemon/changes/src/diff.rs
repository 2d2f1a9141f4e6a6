//! Choosing the changes that an id stands for, and showing them as patches.

use std::collections::{BTreeSet, HashSet};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::Result;
use hermes_core::records::AgentSpec;
use hermes_home::create_private_dir;
use hermes_home::secrets::is_secret_file;
use hermes_proto::hint::HERMES;
use hermes_proto::ids::AgentId;
use hermes_proto::methods::{ChangeKind, Diff, DiffPart};
use hermes_proto::text::one_line;

use super::edit::{BlobFolder, Blobs, FileEdit, FileVersion};
use super::merging::{MergeTarget, resolve_reconcilers};
use super::patch::{BinaryFormat, pairs};
use super::repository::{Repository, RepositoryTrust};
use super::undo::{ChangeSelector, LoggedEdit, UndoLog};
use super::worktrees::{Converters, FileTree, GitSettings, Worktree};
use super::{Changes, SessionAgents, list_paths, refusal};

/// This bounds all patches of one answer together, since they must fit a message on the socket.
const MAX_PATCH_BYTES: usize = 2 << 20;

/// What a diff holds, and in which form.
#[derive(Clone, Copy, Default)]
pub struct DiffOptions {
    /// The patches go into one file that `git apply` takes.
    pub as_file: bool,
    /// A session stands for all that it has changed, and not for its latest change.
    pub all: bool,
    /// Files such as `.env` are named without their patches, since an old secret is not masked.
    pub without_secrets: bool,
}

/// The edits of one worktree's run or of one logged change.
struct EditGroup {
    id: String,
    goal: Option<String>,
    top: PathBuf,
    edits: Vec<FileEdit>,
    /// This is `None` if the contents are among the snapshots.
    blobs: Option<BlobFolder>,
}

impl Changes {
    /// Shows the work in worktrees, or else what was changed in place. `id` is a full id. This blocks.
    pub fn diff(&self, family: &SessionAgents, id: &str, options: DiffOptions) -> Result<Diff> {
        let DiffOptions { as_file, all, without_secrets } = options;
        let (session, members) = (family.session.id(), self.worktrees.members(family, id)?);
        let (mut isolated, mut diff) = (members.clone(), Diff::default());
        isolated.retain(|spec| spec.worktree);
        if !id.starts_with(AgentId::PREFIX) {
            isolated = self.as_merged(family, id, isolated, &mut diff.notes)?;
        }
        let (in_place, is_session) =
            (members.iter().find(|spec| !spec.worktree), id == session.as_str());
        if let Some(above) =
            in_place.filter(|_| !is_session).and_then(|spec| family.within(spec).into_iter().next())
        {
            return Err(refusal(format!("{id} works in the worktree of {above}; diff that")));
        }
        let (mut parts, mut worktrees) = (Vec::new(), Vec::new());
        for spec in isolated {
            let found = self.worktrees.get(session, &spec.id)?;
            let Some(worktree) = found.filter(|worktree| !(worktree.merged && is_session)) else {
                continue;
            };
            let worktree = self.worktrees.refresh(worktree)?;
            for (_, base, result) in worktree.open_runs() {
                let part = self.between(&worktree, [base, result], &mut diff)?;
                parts.push(EditGroup { goal: Some(family.goal(spec).into()), ..part });
            }
            if as_file {
                let what = &format!(
                    "`git apply` does not take files that go through a filter, so use `{HERMES} merge` for"
                );
                note_omitted(&mut diff, what, &self.filtered(&worktree)?, Path::new(""));
            }
            diff.notes.extend(self.merge_warnings(&worktree)?);
            worktrees.push(worktree);
        }
        let isolated = parts.len();
        if all && is_session {
            parts.extend(self.all_in_place(family, &mut diff)?);
        } else if isolated == 0 || (in_place.is_some() && !is_session) {
            parts.extend(self.in_place(family, id, &mut diff)?);
        }
        let mut bytes_left = if as_file { 0 } else { MAX_PATCH_BYTES };
        for part in &parts {
            let mut shown =
                DiffPart { id: part.id.clone(), goal: part.goal.clone(), ..DiffPart::default() };
            for pair in pairs(&part.edits) {
                let (file, patch) =
                    pair.describe(self.blobs_of(part), &part.top, BinaryFormat::Named)?;
                match bytes_left.checked_sub(patch.len()) {
                    _ if without_secrets && is_secret_file(Path::new(&file.path)) => {}
                    Some(left) => (bytes_left, shown.patch) = (left, shown.patch + &patch),
                    None => diff.truncated |= !as_file,
                }
                shown.files.push(file);
            }
            diff.parts.push(shown);
        }
        if as_file {
            // Patches of one file, each against its own start, do not apply one after another.
            if share_a_file(&parts[..isolated]) && worktrees.iter().all(|worktree| !worktree.merged)
            {
                let combined = self.combined(&worktrees, &mut diff)?;
                combined.into_iter().for_each(|part| drop(parts.splice(..isolated, [part])));
            }
            diff.patch_file = Some(self.write_patches(&parts, family)?);
        }
        Ok(diff)
    }

    fn between(
        &self,
        worktree: &Worktree,
        [old, new]: [&FileTree; 2],
        diff: &mut Diff,
    ) -> Result<EditGroup> {
        let (store, top) =
            (self.worktrees.store(&worktree.repository)?, worktree.bounds.own.clone());
        let blobs = BlobFolder(self.layout.temporary_folder()?);
        let (edits, lost) = store.fetch(store.compare(old, new, &top)?, &blobs)?;
        note_omitted(diff, "Not shown", &lost, &top);
        Ok(EditGroup { id: worktree.id.to_string(), goal: None, top, edits, blobs: Some(blobs) })
    }

    /// Returns the worktree's changed files that the user's git passes through a program, as LFS
    /// does.
    fn filtered(&self, worktree: &Worktree) -> Result<BTreeSet<PathBuf>> {
        let (store, tree) = (self.worktrees.store(&worktree.repository)?, &worktree.base.tree);
        let mut changed = store.differences(tree, &worktree.result.tree)?;
        changed.retain(|_, [old, _]| old.is_some());
        let settings = GitSettings::read(&worktree.repository, &worktree.user)?;
        Converters::new(&store, &settings, true, None)
            .filtered(tree, &changed.into_keys().collect())
    }

    /// Describes what a merge of the worktree would refuse, or would not take.
    fn merge_warnings(&self, worktree: &Worktree) -> Result<Vec<String>> {
        let (id, kinds) = (&worktree.id, self.worktrees.leftovers(worktree)?.described());
        let merge_warnings = [
            worktree.check_mergeable().err().map(|error| format!("{error}.")),
            (!kinds.is_empty())
                .then(|| format!("{id} also has what no merge takes: {}.", kinds.join("; "))),
            worktree.merged.then(|| format!("{id} has been merged.")),
        ];
        Ok(merge_warnings.into_iter().flatten().collect())
    }

    /// Returns the work of all the worktrees on top of the present files, as a merge would apply
    /// it, or `None` if it conflicts.
    fn combined(&self, worktrees: &[Worktree], diff: &mut Diff) -> Result<Option<EditGroup>> {
        let target = MergeTarget::of(&self.worktrees, worktrees, None, u64::MAX)?;
        let converters = Converters::new(&target.store, &target.settings, false, None);
        let (files, conflicts) = converters.combine_all(&target.files, worktrees)?;
        note_omitted(
            diff,
            "The parts are shown one by one and do not apply together, since they conflict in",
            &conflicts,
            Path::new(""),
        );
        conflicts
            .is_empty()
            .then(|| self.between(&worktrees[0], [&target.files, &files], diff))
            .transpose()
    }

    /// Returns the latest change that the id stands for.
    fn in_place(
        &self,
        family: &SessionAgents,
        id: &str,
        diff: &mut Diff,
    ) -> Result<Option<EditGroup>> {
        self.undo.recorder.log_pending_edits();
        let selection = ChangeSelector::new(family, id);
        let fits = |change: &super::undo::Change| match change.details.kind {
            ChangeKind::Undo | ChangeKind::Merge => {
                selection.is_session() || change.id.as_str() == id
            }
            _ => selection.includes(change),
        };
        let history = self.undo.history(&selection.session)?;
        let Some((change, _)) = history.iter().find(|(change, _)| fits(change)) else {
            return Ok(None);
        };
        diff.notes.extend(
            selection
                .is_session()
                .then(|| format!("This is the session's latest change, {}.", change.id)),
        );
        diff.notes.extend(change.details.notes.iter().cloned());
        self.net_group(id, &self.undo.members(change)?, change.details.top.0.clone(), diff)
            .map(Some)
    }

    /// Returns all that a session has changed and not undone, except for the output of builds.
    fn all_in_place(&self, family: &SessionAgents, diff: &mut Diff) -> Result<Option<EditGroup>> {
        self.undo.recorder.log_pending_edits();
        let session = family.session.id();
        let mut changes = Vec::from_iter(self.undo.work_of(session)?.into_iter().map(|it| it.0));
        // Edits in a worktree are shown as that worktree's work, or else as its merge.
        let real = |path: &Path| path.canonicalize().unwrap_or_else(|_| path.into());
        let (worktrees, cwd) = (real(&self.layout.worktrees()), real(family.session.cwd()));
        changes.retain(|change| {
            let top = &change.details.top.0;
            !top.starts_with(&worktrees) || cwd.starts_with(top)
        });
        let Some(top) = changes.first().map(|it| it.details.top.0.clone()) else { return Ok(None) };
        let recorded = changes.iter().filter(|change| !change.subject.is_empty());
        diff.notes.extend(BTreeSet::from_iter(recorded.flat_map(|it| it.details.notes.clone())));
        let mut members = self.undo.edits_in_force(&changes)?;
        members.retain(|member| !member.incidental);
        self.net_group(session.as_str(), &members, top, diff).map(Some)
    }

    fn net_group(
        &self,
        id: &str,
        members: &[LoggedEdit],
        top: PathBuf,
        diff: &mut Diff,
    ) -> Result<EditGroup> {
        let (edits, uncertain) = UndoLog::net_edits(members, &top);
        let is_known =
            |edit: &FileEdit| edit.old != FileVersion::Unknown && edit.new != FileVersion::Unknown;
        let (mut edits, unknown): (Vec<_>, Vec<_>) = edits.into_iter().partition(is_known);
        let blobs = self.undo.without_others(members, &mut edits)?;
        note_omitted(
            diff,
            "Not shown, since no snapshot has them",
            unknown.iter().map(|edit| &edit.path),
            &top,
        );
        let names = list_paths(&uncertain, &top);
        diff.notes
            .extend((!names.is_empty()).then(|| {
                format!("Not shown, since somebody else may have changed them: {names}.")
            }));
        Ok(EditGroup { id: id.into(), goal: None, top, edits, blobs })
    }

    fn blobs_of<'a>(&'a self, part: &'a EditGroup) -> &'a dyn Blobs {
        part.blobs.as_ref().map_or(&*self.undo.snapshots, |blobs| blobs)
    }

    /// Writes one patch file, which the client deletes, or else the next start does.
    fn write_patches(&self, parts: &[EditGroup], family: &SessionAgents) -> Result<PathBuf> {
        let repository =
            Repository::containing(&self.layout, family.session.cwd(), RepositoryTrust::Full)
                .ok()
                .flatten();
        let sha256 = repository
            .and_then(|repository| repository.format().ok())
            .is_some_and(|it| it == "sha256");
        create_private_dir(&self.layout.scratch())?;
        let file = tempfile::Builder::new().suffix(".patch").tempfile_in(self.layout.scratch())?;
        let mut out = BufWriter::new(file.as_file());
        for part in parts.iter().filter(|part| !part.edits.is_empty()) {
            part.goal
                .iter()
                .try_for_each(|goal| writeln!(out, "# {}: {}", part.id, one_line(goal, 200)))?;
            for pair in pairs(&part.edits) {
                out.write_all(
                    pair.describe(self.blobs_of(part), &part.top, BinaryFormat::Whole { sha256 })?
                        .1
                        .as_bytes(),
                )?;
            }
        }
        out.into_inner().map_err(std::io::IntoInnerError::into_error)?;
        Ok(file.keep()?.1)
    }

    /// Selects the work of a delegation or a session, each piece once, with notes on what `merge`
    /// leaves out.
    fn as_merged<'a>(
        &self,
        family: &'a SessionAgents,
        id: &str,
        members: Vec<&'a AgentSpec>,
        notes: &mut Vec<String>,
    ) -> Result<Vec<&'a AgentSpec>> {
        let session = family.session.id();
        let repeats = |spec: &AgentSpec| id == session.as_str() && !spec.reconciles.is_empty();
        let chosen = members.iter().filter(|spec| family.has_succeeded(&spec.id) && !repeats(spec));
        let chosen = Vec::from_iter(chosen.map(|spec| spec.id.clone()));
        let taken = resolve_reconcilers(&self.worktrees, family, &chosen, false)?;
        let (mut shown, mut covered) = (Vec::new(), HashSet::new());
        for spec in family.reconcilers().rev() {
            if taken.contains(&spec.id) {
                let id = &spec.id;
                let names = Vec::from_iter(spec.reconciles.iter().map(AgentId::as_str)).join(", ");
                notes.push(format!("{id} has reconciled {names}, and is shown in their place."));
                shown.push(spec);
                covered.insert(id);
            }
            if covered.contains(&spec.id) {
                covered.extend(&spec.reconciles);
            }
        }
        let taken = HashSet::<&AgentId>::from_iter(&taken);
        for spec in members.into_iter().filter(|spec| !covered.contains(&spec.id)) {
            let (id, state) = (&spec.id, family.state(&spec.id)?);
            if !taken.contains(id) && self.worktrees.is_unmerged(session, id)? {
                if repeats(spec) {
                    notes.push(format!(
                        "The reconciler {id} is not shown; name it to see its work."
                    ));
                    continue;
                } else if !state.is_live() && !family.has_succeeded(id) {
                    let status = state.status;
                    notes.push(format!(
                        "`merge` leaves out {id}, as it did not succeed ({status})."
                    ));
                }
            }
            shown.push(spec);
        }
        Ok(shown)
    }
}

/// Says what keeps a diff from being one whole patch, if there are such files.
fn note_omitted(
    diff: &mut Diff,
    cause: &str,
    paths: impl IntoIterator<Item = impl AsRef<Path>>,
    top: &Path,
) {
    let names = list_paths(paths, top);
    diff.incomplete |= !names.is_empty();
    diff.notes.extend((!names.is_empty()).then(|| format!("{cause}: {names}.")));
}

fn share_a_file(parts: &[EditGroup]) -> bool {
    let mut seen = BTreeSet::new();
    let mut paths = parts
        .iter()
        .flat_map(|part| part.edits.iter().map(|edit| edit.path.strip_prefix(&part.top).ok()));
    paths.any(|path| !seen.insert(path))
}
