package gpudirect

import (
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// end is an endpoint with what it says of itself.
type end struct {
	Endpoint
	mtu      int
	portGbps float64
	// perftestHelp is empty if there is no perftest.
	perftestHelp, perftestVersion string
	// listeners has the lines of the kernel's TCP tables.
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
	factLine        = regexp.MustCompile(`(?m)^(?:\w*counters/)?(\w+): ?([\d.]+)`)
	troubleCounters = regexp.MustCompile(`err|discard|drop|out_of|retry|nak|timeout|seq|cnp|ecn|link_downed|duplicate`)
)

func readFacts(output string) map[string]string {
	facts := map[string]string{}
	for _, match := range factLine.FindAllStringSubmatch(output, -1) {
		facts[match[1]] = match[2]
	}
	return facts
}

func countersIn(facts map[string]string) map[string]uint64 {
	counters := map[string]uint64{}
	for name, text := range facts {
		if value, err := strconv.ParseUint(text, 10, 64); err == nil && troubleCounters.MatchString(name) {
			counters[name] = value
		}
	}
	return counters
}

// run names the end in its error.
func (e *end) run(ctx context.Context, command ...string) (string, int, error) {
	output, exitCode, err := e.Run(ctx, command...)
	if err != nil {
		err = fmt.Errorf("%s: %w", e.Name, err)
	}
	return output, exitCode, err
}

func (e *end) shell(ctx context.Context, script string, arguments ...string) (string, int, error) {
	return e.run(ctx, append([]string{"sh", "-c", script, "sh"}, arguments...)...)
}

func (e *end) learn(ctx context.Context) error {
	output, _, err := e.shell(ctx, factsScript, e.Device, strconv.Itoa(e.GIDIndex))
	facts := readFacts(output)
	e.mtu, _ = strconv.Atoi(facts["mtu"])
	e.portGbps, _ = strconv.ParseFloat(facts["rate"], 64)
	e.counters, e.perftestVersion = countersIn(facts), facts["Version"]
	e.listeners, e.perftestHelp, _ = strings.Cut(output, "\nperftest")
	return err
}

// risen names the error counters that have grown since learn.
func (e *end) risen(ctx context.Context) string {
	output, _, _ := e.shell(ctx, countersScript, e.Device) // an end that is gone has none
	now := countersIn(readFacts(output))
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
