# shellcheck shell=bash disable=SC2154
# Stands in for git in a sandbox. It refuses a command that would have to update a read-only file,
# because git would stop halfway, and `git checkout` would even report success. The daemon puts a
# line before this that sets `real`, the path of git itself.

# Programs such as git-upload-pack are links to git, and so may be the one that git itself runs.
[[ ${0##*/} == git && $0 != */git-core/git ]] || exec -a "$0" "$real" "$@"

given=("$@") options=()
while [[ ${1-} == -* ]]; do
    case $1 in -C | -c | --git-dir | --work-tree | --namespace) options+=("$1") && shift ;; esac
    options+=("${1-}")
    shift
done
verb=${1-}
shift
ask() { "$real" "${options[@]}" -c diff.relative=false "$@" 2>/dev/null </dev/null; }
run() { exec "$real" "${given[@]}"; }

guarded='^(branch|checkout|cherry-pick|fetch|merge|pull|push|rebase|reset|restore|revert|stash|switch|worktree)$'
case $verb in '' | add | commit | config | diff | log | ls-files | rev-parse | show | status) run ;; esac
if [[ ! $verb =~ $guarded ]]; then
    read -ra alias <<<"$(ask config "alias.$verb")"
    verb=${alias[0]-}
    [[ $verb =~ $guarded ]] || run
    set -- "${alias[@]:1}" "$@"
fi

words=() paths=() flags=' ' source=
while (($#)); do
    case $verb:$1 in
    *:-h | *:--help | *:--abort | *:--continue | *:--quit | *:--skip | *:--dry-run) run ;;
    *:--) paths=("${@:2}") && break ;;
    *:-) words+=('@{-1}') ;;
    *:--create | *:--force-create | *:--orphan | *:--message | branch:--sort) shift ;;
    restore:-s | restore:--source) source=${2-} && shift ;;
    restore:--source=*) source=${1#*=} ;;
    *:--*) flags+="$1 " ;;
    checkout:-*[bB] | worktree:-[bB] | switch:-*[cC] | stash:-*m | merge:-*m | pull:-*[sX]) flags+="$1 " && shift ;;
    *:-*) flags+="$1 " ;;
    *) words+=("$1") ;;
    esac
    shift
done

# Takes a short flag and a long one, or several long ones with `|` between them.
has() { [[ $flags =~ \ (-[a-zA-Z]*$1[a-zA-Z]*|--($2))[\ =] ]]; }
names=(--name-only -z --no-renames --ignore-submodules=all)
differ() { ask diff "${names[@]}" "$@" -- "${paths[@]}"; }
replayed() {
    has i 'interactive|onto' || ! ask merge-base --is-ancestor "$1" HEAD || return
    differ HEAD "$1"
    ask log --format= "${names[@]}" "$1..HEAD" --
}
# Git first takes all uncommitted edits away, and leaves them out of sight if that fails.
autostashed() {
    local action
    ! has _ no-autostash || return
    for action; do
        if has _ autostash || [[ $(ask config --bool "$action.autoStash") == true ]]; then
            differ HEAD
        fi
    done
}

# Prints the files that the command would update, from the top of the repository.
updated() {
    local word target=${words[0]-HEAD}
    case $verb in
    checkout | switch)
        ask rev-parse -q --verify "$target^{commit}" >/dev/null ||
            target=$(ask for-each-ref --count=1 --format='%(refname)' "refs/remotes/*/$target")
        if [[ ! $target ]] || ((${#words[@]} == 0 && ${#paths[@]})); then
            paths+=("${words[@]}")
            differ
        elif ((${#words[@]} + ${#paths[@]} > 1)) || has f 'force|discard-changes'; then
            paths+=("${words[@]:1}")
            differ "$target"
        else
            differ HEAD "$target"
        fi
        ;;
    restore)
        paths+=("${words[@]}")
        if has W worktree || ! has S staged; then differ ${source:+"$source"}; fi
        ;;
    reset)
        if has _ hard; then differ "$target"; elif has _ 'keep|merge'; then differ HEAD "$target"; fi
        ;;
    merge)
        autostashed merge
        for word in "${words[@]-@{upstream\}}"; do differ "HEAD...$word"; done
        ;;
    rebase)
        autostashed rebase
        for word in "${words[@]-@{upstream\}}"; do replayed "$word"; done
        ;;
    pull)
        ask fetch -q "${words[@]}" || return
        if has r rebase || [[ $(ask config pull.rebase) == true ]]; then
            autostashed pull rebase
            replayed FETCH_HEAD
        else
            autostashed pull merge
            differ HEAD...FETCH_HEAD
        fi
        ;;
    cherry-pick | revert)
        for word in "${words[@]}"; do ask show --format= "${names[@]}" "$word" --; done
        ;;
    stash)
        case ${words[0]-push} in
        push | save)
            [[ $target == save ]] || paths+=("${words[@]:1}")
            differ HEAD
            ! has u include-untracked ||
                ask ls-files -z --full-name --others --exclude-standard -- "${paths[@]-:/}"
            ;;
        pop | apply)
            target=${words[1]-0}
            [[ $target == *[!0-9]* ]] || target="stash@{$target}"
            differ "$target^" "$target"
            ;;
        esac
        ;;
    esac
}

# Git reports success even if it could not save a branch's upstream.
case $verb in
checkout | switch | worktree) upstream='-[fq]*t|--track' ;;
branch) upstream='-[fq]*[tu]|--track|--set-upstream' ;;
push) upstream='-[fq]*u|--set-upstream' ;;
fetch | pull) upstream=--set-upstream ;;
*) upstream= ;;
esac
if [[ $upstream ]] && config=$(ask rev-parse --path-format=absolute --git-path config) &&
    [[ ! -w $config ]]; then
    if [[ $flags =~ \ ($upstream) ]]; then
        echo "git $verb was not run: an upstream is saved in git's config, which is read-only in" \
            "the sandbox. Do without one, as with \`git switch BRANCH\`, or ask to run it outside," \
            "with leave_sandbox." >&2
        exit 1
    fi
    given=(-c branch.autoSetupMerge=false -c push.autoSetupRemote=false "${given[@]}")
fi
case $verb in branch | fetch | push) run ;; esac

top=$(ask rev-parse --show-toplevel) || run
# The person cannot reach the sandbox's /tmp, and a worktree there would keep their branch from them.
if [[ $verb == worktree && ${words[0]-} == add ]] && ! has '[bBd]' detach &&
    ask show-ref -q --verify "refs/heads/${words[2]-}"; then
    place=$(realpath -m -- "${words[1]-.}")
    if [[ $place == /tmp/* && $place != "$top"/* ]]; then
        echo "git worktree add was not run: it would lock the branch. Add --detach." >&2
        exit 1
    fi
fi
declare -A is_mounted=() blocked=()
while read -r _ _ _ _ point _; do
    printf -v point %b "$point"
    is_mounted[$point]=1
done </proc/self/mountinfo
while IFS= read -r -d '' name; do
    file=$top/$name
    folder=${file%/*}
    while [[ $folder && ! -d $folder ]]; do folder=${folder%/*}; done
    [[ -w $folder && ! ${is_mounted[$file]-} ]] || blocked[$name]=1
done < <(updated)
((${#blocked[@]})) || run

all=("${!blocked[@]}")
printf -v listed '%s, ' "${all[@]:0:10}"
echo "git $verb was not run: it would stop halfway, at files that are read-only in the sandbox:" \
    "${listed%, }. Ask to run it outside, with leave_sandbox." >&2
exit 1
