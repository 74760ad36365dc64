# shellcheck shell=bash disable=SC2154
# Building a test host's images from the recipes in its folder. Sourced by its build script.

# build RECIPE PRODUCT [ARGUMENT...] makes a product that is not in the cache yet.
# It calls the build script again, as root, which passes the call on to run_recipe.
build() {
	local recipe=$1 product=$2 log=$cache_root/$1.log started=$SECONDS lock
	shift 2
	[[ ! -e $product ]] || return 0
	[[ $(uname -m) == x86_64 ]] || die "the $kind runs on x86-64 Linux only"
	mkdir -p "$cache_root"
	exec {lock}>"$cache_root/lock"
	flock -w 1800 "$lock" || die "another build has held $cache_root/lock for half an hour"
	if [[ ! -e $product ]]; then
		need_packages mmdebstrap debian-archive-keyring e2fsprogs fdisk cpio kmod xz-utils openssh-client mtools
		say "building the $recipe image (once; log in $log)"
		as_root env HYDRA_RIG_CACHE="$cache_root" HYDRA_RIG_MIRROR="${HYDRA_RIG_MIRROR:-}" \
			HYDRA_RIG_KEYRING="${HYDRA_RIG_KEYRING:-}" ${http_proxy:+http_proxy="$http_proxy"} \
			"$checkout/scripts/$kind/build" --recipe "$recipe" "$product" "$(id -u):$(id -g)" "$@" </dev/null >"$log" 2>&1 ||
			explain_failure "$recipe" "$log"
		say "built the $recipe image in $((SECONDS - started)) s"
	fi
	exec {lock}>&-
}

explain_failure() {
	local recipe=$1 log=$2
	tail -n 20 "$log" >&2
	if grep -q NO_PUBKEY "$log"; then
		say "this machine's Debian keyring is too old for Debian 13; point HYDRA_RIG_KEYRING at a current one"
	fi
	die "the $recipe image failed to build"
}

# run_recipe RECIPE PRODUCT OWNER [ARGUMENT...] calls build_RECIPE with those arguments
# and an empty folder in $work. The recipe makes $product, whole or not at all.
run_recipe() {
	local recipe=$1 product=$2 owner=$3
	shift 3
	PATH=$PATH:/usr/sbin:/sbin
	umask 022
	work=$(mktemp -d "$cache_root/work.XXXXXX")
	trap 'rm -rf --one-file-system "$work"' EXIT
	chmod 755 "$work"
	# shellcheck source=scripts/testhost/bootstrap.sh
	. "$checkout/scripts/testhost/bootstrap.sh"
	# shellcheck disable=SC1090
	. "$checkout/scripts/$kind/recipes/$recipe.sh"
	"build_$recipe" "$@"
	chown -hR "$owner" "$product"
}
