//go:build rig

package test

import (
	"encoding/json"
	"math"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"hydra/test/internal/testhost"
)

// checkReaching uses the lab "living", whose VMs node1 and node2 run and know the key /root/living-key.
func checkReaching(t *testing.T, h *testhost.Host, file string) {
	t.Run("files are copied both ways", func(t *testing.T) { copiesBothWays(t, h, file) })
	t.Run("a command runs everywhere", func(t *testing.T) { runsEverywhere(t, h, file) })
	t.Run("ssh forwards a port", func(t *testing.T) {
		h.Says(t, `hydra vm ssh node1 -N -L 127.0.0.1:2222:127.0.0.1:22 </dev/null >&2 & trap "kill $!" EXIT
			await '(exec 3<>/dev/tcp/127.0.0.1/2222) 2>/dev/null'
			timeout 120 head -n 1 </dev/tcp/127.0.0.1/2222`, "SSH-2.0-OpenSSH")
	})
	t.Run("other tools use the inventories", func(t *testing.T) { servesOtherTools(t, h) })
	t.Run("a user without root", func(t *testing.T) { servesAUser(t, h) })
	t.Run("monitor agrees with perftest", func(t *testing.T) { monitorsPerftest(t, h) })
	t.Run("a snapshot has the logs", func(t *testing.T) {
		var snapshot struct{ Logs map[string]string }
		h.Says(t, "hydra snapshot --logs living /tmp/report.json; stat -c 'mode %a' /tmp/report.json", "mode 600")
		h.JSON(t, "cat /tmp/report.json; rm /tmp/report.json", &snapshot)
		for name, want := range map[string]string{
			"node1-guest.log": "==> dmesg <==", "node2-console.log": "Linux version", "node2-qemu.log": "guest=living-node2",
		} {
			if got := snapshot.Logs[name]; !strings.Contains(got, want) {
				t.Errorf("%s lacks %q; it starts: %.500s", name, want, got)
			}
		}
	})
}

func copiesBothWays(t *testing.T, h *testhost.Host, file string) {
	h.Says(t, `cd "$(mktemp -d)"; odd='it'\''s $HOME [a]*'
		mkdir -p "$odd/inner"; head -c 3M /dev/urandom >"$odd/inner/data"
		hydra vm cp "$odd" "node1:copy of $odd"
		[ "$(hydra vm exec -n node1 sh -c 'sha256sum <"$1"' sh "/home/hydra/copy of $odd/inner/data")" = "$(sha256sum <"$odd/inner/data")" ]
		hydra vm cp "`+file+`/node1:copy of $odd" back
		diff -r "$odd" back
		# scp shows its progress only on a terminal.
		python3 -c 'import pty, sys; pty.spawn(sys.argv[1:])' hydra vm cp back/inner/data living-node2: </dev/null`, "100%")
	h.Refuses(t, "hydra vm cp node1:absent /tmp", 1, "No such file")
}

func runsEverywhere(t *testing.T, h *testhost.Host, file string) {
	h.Says(t, `hydra exec living -- sh -c 'hostname; id -un >&2'`, "node1: node1\n", "node2: node2\n", "node1: root\n", "node2: root\n")
	h.Refuses(t, "hydra exec "+file+` -- sh -c '[ "$(hostname)" = node1 ] || exit 7'`, 1, "1 of 2 VMs", "node2: exit status 7")
	// Neither command ends, so both lines show only if they run at once and are printed as they come.
	h.Run(t, `hydra exec living -- sh -c 'echo early; exec sleep 9876' >/tmp/lines & running=$!
		await '[ "$(grep -c early /tmp/lines)" = 2 ]' || { cat /tmp/lines; kill $running; exit 1; }
		kill $running; wait $running || true
		await 'hydra exec living -- sh -c "! pgrep -fx \"sleep 9876\""'`)
}

// inAnsible runs Ansible, which needs a UTF-8 locale and streams that block.
const inAnsible = `ansible() { LC_ALL=C.UTF-8 command ansible -T 300 "$@" </dev/null 2>&1 | cat; }; `

func servesOtherTools(t *testing.T, h *testhost.Host) {
	t.Log(h.Run(t, `cd /root; for format in hostfile ssh ansible; do hydra inventory living -o $format | tee living.$format; done`))
	// No tool is told to accept a new host key.
	const options = "-F /root/living.ssh -o BatchMode=yes"
	t.Run("hostfile", func(t *testing.T) {
		h.Says(t, "hydra vm ssh node1 'while read -r name slots; do getent hosts $name; echo $slots; done' </root/living.hostfile",
			"node1", "node2", "slots=")
	})
	t.Run("ssh and scp", func(t *testing.T) {
		h.Says(t, "scp "+options+" /root/living.hostfile living-node2:; ssh -n "+options+" node2 'hostname; cat living.hostfile'",
			"node2\nnode1 slots=")
	})
	t.Run("rsync", func(t *testing.T) {
		h.Run(t, `hydra vm exec -n node1 sh -c 'install="apt-get install -y --no-install-recommends rsync"
			$install || { apt-get update && $install; }'`)
		h.Run(t, `cd "$(mktemp -d)"; export RSYNC_RSH='ssh `+options+`'
			rsync -a /root/examples/ node1:examples; rsync -a node1:examples/ back; diff -r /root/examples back`)
	})
	t.Run("ansible", func(t *testing.T) {
		h.Says(t, inAnsible+"ansible -i /root/living.ansible living -m ping", "node1 | SUCCESS", "node2 | SUCCESS")
	})
}

func servesAUser(t *testing.T, h *testhost.Host) {
	// A distribution's socket unit gives the socket to this group, but the sandbox has no systemd.
	h.Run(t, "useradd -m -G libvirt visitor; chgrp libvirt /run/libvirt/libvirt-sock; chmod g+rw /run/libvirt/libvirt-sock")
	t.Cleanup(func() { h.Try(t, "userdel -rf visitor") })
	const as = `cd ~visitor; as() { HOME=$PWD setpriv --reuid visitor --regid visitor --init-groups "$@"; }; as `
	h.Refuses(t, as+"cat /var/lib/libvirt/images/hydra-living/ssh.key", 1, "Permission denied")
	h.Says(t, as+"hydra status", "living is up", "rxe_rdma0", "unchecked without root")
	h.Refuses(t, as+"hydra vm ssh node1 true </dev/null", 255, "Permission denied", "ssh_keys")
	h.Run(t, "install -d -o visitor ~visitor/.ssh; install -o visitor -m 600 /root/living-key ~visitor/.ssh/id_ed25519")
	h.Says(t, as+"hydra vm ssh node1 hostname </dev/null", "node1\n")
	h.Says(t, as+"hydra vm cp node2:/etc/hostname name; stat -c %U name; cat name", "visitor\nnode2\n")
	h.Says(t, as+"hydra inventory living -o ssh >config; as ssh -n -F config -o BatchMode=yes node2 hostname", "node2\n")
}

func monitorsPerftest(t *testing.T, h *testhost.Host) {
	// The long timeout keeps a slow guest from sending packets again, which the port would count and perftest would not.
	const perftest = `gid=$(grep -l :ffff: /sys/class/infiniband/rxe_rdma0/ports/1/gids/* | head -n 1)
		exec timeout 400 ib_write_bw -F -d rxe_rdma0 -x "${gid##*/}" -s 65536 -t 8 -u 22 -D 90 -f 2 "$@"`
	// perftest counts its messages between the two margins of -f.
	const countedSeconds = 90 - 2*2
	printed := h.Run(t, `perftest='`+perftest+`'
		trap 'kill $(jobs -p) 2>/dev/null || true' EXIT
		hydra vm exec -n node2 sh -c "$perftest" >&2 &
		await 'hydra vm exec -n node2 sh -c "ss -ltn | grep -q :18515"'
		hydra monitor living -o json >/tmp/readings & monitor=$!
		await '[ -s /tmp/readings ]'
		hydra vm exec -n node1 sh -c "$perftest" sh "$(hydra vm exec -n node2 ip -4 -br address show rdma0 | grep -oP '[0-9.]+(?=/)')"
		kill $monitor; wait $monitor`)
	readings := h.Run(t, "cat /tmp/readings")
	// The count is used because perftest's own bandwidth is zero when a busy host keeps it from measuring the CPU's clock.
	row := regexp.MustCompile(`(?m)^\s*65536\s+(\d+)\s`).FindStringSubmatch(printed)
	if row == nil {
		t.Fatal(printed)
	}
	messages, _ := strconv.ParseFloat(row[1], 64)
	want := messages * 65536 * 8 / countedSeconds / 1e9
	for machine, direction := range map[string]string{"node1": "tx_gbps", "node2": "rx_gbps"} {
		got, rates := rateWhileBusy(t, readings, machine, direction, want/10)
		t.Logf("perftest has %.4f Gb/s, and %s of %s is %.4f: %.3f of it", want, direction, machine, got, got/want)
		if !(math.Abs(got/want-1) <= 0.1) {
			t.Errorf("that is not within 10%%; the rates were %.4f\n%s\nthe readings start: %.3000s", rates, printed, readings)
		}
	}
	h.Says(t, "hydra monitor living --count 1", "TX Gb/s", "node2  rxe_rdma0/1  active")
	h.Says(t, "hydra monitor living -o prometheus", `hydra_rdma_transmit_bytes_total{lab="living",vm="node1",device="rxe_rdma0",port="1"} `)
}

// rateWhileBusy averages one of a VM's rates over the readings that lie wholly within its traffic, and lists them.
func rateWhileBusy(t *testing.T, readings, machine, direction string, idleBelow float64) (mean float64, rates []float64) {
	t.Helper()
	var seconds []float64
	var last int
	for line := range strings.Lines(readings) {
		var reading struct{ Ports []map[string]any }
		if err := json.Unmarshal([]byte(line), &reading); err != nil {
			t.Fatal(err, line)
		}
		for _, port := range reading.Ports {
			rate, known := port[direction].(float64)
			if port["vm"] != machine || !known || (rate < idleBelow && rates == nil) {
				continue
			}
			rates, seconds = append(rates, rate), append(seconds, port["seconds"].(float64))
			if rate >= idleBelow {
				last = len(rates) - 1
			}
		}
	}
	var gigabits, duration float64
	for i := 1; i < last; i++ {
		gigabits += rates[i] * seconds[i]
		duration += seconds[i]
	}
	return gigabits / duration, rates
}
