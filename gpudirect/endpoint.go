package gpudirect

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// endpoint is an Endpoint with the facts that were read from its machine.
type endpoint struct {
	Endpoint
	mtu      int
	portGbps float64
	// perftestHelp is empty if there is no perftest.
	perftestHelp, perftestVersion string
	// listeners has the listening sockets' lines from the kernel's TCP tables.
	listeners string
	counters  map[string]uint64
}

const countersScript = `cd "/sys/class/infiniband/$1/ports/1" 2>/dev/null && grep -sH . counters/* hw_counters/*`

const factsScript = countersScript + `
read -r rate <rate; echo "rate:$rate"
read -r netdev <"gid_attrs/ndevs/$2" || for netdev in ../../device/net/*; do netdev=${netdev##*/}; break; done
read -r mtu <"/sys/class/net/$netdev/mtu"; echo "mtu:$mtu"
grep -hs " 0A " /proc/net/tcp /proc/net/tcp6
command -v ib_write_bw >/dev/null || exit 0
echo perftest; ib_write_bw --version; ib_write_bw --help; exit 0`

var (
	factLine      = regexp.MustCompile(`(?m)^(?:\w*counters/)?(\w+): ?([\d.]+)`)
	errorCounters = regexp.MustCompile(`err|discard|drop|out_of|retry|nak|timeout|seq|cnp|ecn|link_downed|duplicate`)
)

func parseFacts(output string) map[string]string {
	facts := map[string]string{}
	for _, match := range factLine.FindAllStringSubmatch(output, -1) {
		facts[match[1]] = match[2]
	}
	return facts
}

func countersIn(facts map[string]string) map[string]uint64 {
	counters := map[string]uint64{}
	for name, text := range facts {
		if value, err := strconv.ParseUint(text, 10, 64); err == nil && errorCounters.MatchString(name) {
			counters[name] = value
		}
	}
	return counters
}

// run runs a command on the endpoint's machine. If it cannot, the error has the endpoint's
// name and the whole text of Run's error, so that a report shows all of that as the cause.
func (e *endpoint) run(ctx context.Context, command ...string) (string, int, error) {
	output, exitCode, err := e.Run(ctx, command...)
	if err != nil {
		err = errors.New(e.Name + ": " + err.Error())
	}
	return output, exitCode, err
}

// withTimeLimit returns a command line that stops the command after limit, even if hydra has died by then.
func withTimeLimit(limit time.Duration, command ...string) []string {
	return append([]string{"timeout", strconv.Itoa(int(limit.Seconds()))}, command...)
}

func (e *endpoint) shell(ctx context.Context, script string, arguments ...string) (string, int, error) {
	return e.run(ctx, append([]string{"sh", "-c", script, "sh"}, arguments...)...)
}

// loadFacts reads the port's MTU, speed and error counters, and what the machine's perftest can do.
func (e *endpoint) loadFacts(ctx context.Context) error {
	output, _, err := e.shell(ctx, factsScript, e.Device, strconv.Itoa(e.GIDIndex))
	facts := parseFacts(output)
	e.mtu, _ = strconv.Atoi(facts["mtu"])
	e.portGbps, _ = strconv.ParseFloat(facts["rate"], 64)
	e.counters, e.perftestVersion = countersIn(facts), facts["Version"]
	e.listeners, e.perftestHelp, _ = strings.Cut(output, "\nperftest")
	return err
}

// risenCounters returns a note on the error counters that have grown since loadFacts, or "".
func (e *endpoint) risenCounters(ctx context.Context) string {
	output, _, _ := e.shell(ctx, countersScript, e.Device) // an endpoint that is gone has none
	now := countersIn(parseFacts(output))
	var risen []string
	for _, name := range slices.Sorted(maps.Keys(now)) {
		if before, known := e.counters[name]; known && now[name] > before {
			risen = append(risen, fmt.Sprintf("%s +%d", name, now[name]-before))
		}
	}
	if risen == nil {
		return ""
	}
	return fmt.Sprintf("counters of %s on %s rose: %s", e.Device, e.Name, strings.Join(risen, ", "))
}
