# shellcheck shell=bash disable=SC2034,SC2154
# What the two test hosts, the rig and the sandbox, have in common. Each sources
# this with $kind set to its own name, and then sets $state and defines in_host.

checkout=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
cache_root=${HYDRA_RIG_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/hydra-rig}
# Short, because it holds a socket.
state_root=/tmp/hydra-$kind-$(id -u)

# shellcheck source=scripts/lib.sh
. "$checkout/scripts/lib.sh"

say() { echo "$kind: $*" >&2; }
die() { say "$*"; exit 1; }

# fingerprint FILE... names an image after the files under scripts/ that make it,
# so that a change to one of them never meets a stale image.
fingerprint() { (cd "$checkout/scripts" && cat testhost/bootstrap.sh "$@" | sha256sum | cut -c1-12); }

# Gives a host that is about to start an empty $state.
make_state() {
	# shellcheck disable=SC2174
	mkdir -p -m 700 "$state_root"
	[[ -O $state_root && ! -L $state_root ]] || die "$state_root belongs to someone else; remove it"
	rm -rf "$state"
	mkdir -p "$state/share"
	: >"$state/lock"
}

# A host holds this lock for exactly as long as it lives.
is_running() { [[ -e $state/lock ]] && ! flock -n -s "$state/lock" true; }

# Puts this checkout's hydra and examples into the host, when they have changed.
install_checkout() {
	local stamp lock
	exec {lock}>"$state/install.lock"
	flock -w 600 "$lock" || die "another command has been installing hydra for ten minutes"
	(cd "$checkout" && CGO_ENABLED=0 go build -ldflags=-s -o "$state/share/hydra" ./cmd/hydra)
	stamp=$(cat "$state/share/hydra" "$checkout"/labs/examples/* | cksum)
	if [[ $stamp != "$(cat "$state/installed" 2>/dev/null)" ]]; then
		rm -rf "$state/share/examples"
		cp -r "$checkout/labs/examples" "$state/share"
		in_host 'install /mnt/share/hydra /usr/local/bin && cp -r /mnt/share/examples /root' </dev/null {lock}>&-
		echo "$stamp" >"$state/installed"
	fi
	exec {lock}>&-
}
