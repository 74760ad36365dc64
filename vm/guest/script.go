package guest

import (
	"cmp"
	"embed"
	"strconv"
	"strings"

	"al.essio.dev/pkg/shellescape"
)

//go:embed scripts
var scripts embed.FS

func script(name string) string {
	text, _ := scripts.ReadFile("scripts/" + name + ".sh") // the names are constants
	return string(text)
}

// calls builds the end of a script, with one line for each shell function to call.
type calls struct{ strings.Builder }

func (c *calls) add(words ...string) { c.WriteString(shellescape.QuoteCommand(words) + "\n") }

// script returns the shell script that the guest runs at every boot.
func (s Seed) script(key Key) string {
	var run calls
	run.add("copy_hydra")
	run.add("only_keys", s.User, strings.Join(append([]string{key.authorized()}, s.SSHKeys...), "\n"))
	functions := script("setup") + script("packages")
	if s.Stack != nil {
		functions += script("stack")
		s.Stack.install(&run)
	}
	run.add("rdma_tools")
	var rails []string
	for _, nic := range s.Interfaces {
		switch {
		case nic.GUID != "":
			run.add("infiniband", nic.Name, nic.GUID, nic.Address.String(), strconv.Itoa(nic.MTU), cmp.Or(nic.Mode, "default"))
		case nic.SoftRoCE:
			run.add("softroce", nic.Name, nic.MAC)
		default:
			run.add("roce", nic.Name, nic.MAC)
		}
		if nic.Rail {
			rails = append(rails, nic.Name)
		}
	}
	run.add(append([]string{"offer_rails"}, rails...)...)
	if s.NCCLTopology != "" {
		run.add("offer_topology")
	}
	run.add("say", "ready")
	return functions + "\n" + run.String()
}
