package policy

import (
	"fmt"
	"strconv"

	"hydra/internal/base/problem"
	"hydra/internal/change/journal"
	"hydra/vf"
)

// MostVFs is the most that PCIe's 16-bit count allows on one PF.
const MostVFs = 65535

// Normalize checks settings that a Go program gives by the rules for flags and lab files,
// and returns them spelled as the kernel reads them back.
func Normalize(given vf.Settings) (vf.Settings, error) {
	keys := append([]Key{
		{Name: "mac", Set: field(func(s *vf.Settings) **string { return &s.MAC }, ParseMAC)},
		{Name: "node_guid", Set: field(func(s *vf.Settings) **string { return &s.NodeGUID }, ParseGUID)},
		{Name: "port_guid", Set: field(func(s *vf.Settings) **string { return &s.PortGUID }, ParseGUID)},
	}, Keys...)
	values := journal.ValueOf(given)
	var settings vf.Settings
	for _, key := range keys {
		value, isSet := values[key.Name]
		if !isSet {
			continue
		}
		typed := fmt.Sprint(value)
		if number, ok := value.(float64); ok {
			typed = strconv.FormatFloat(number, 'f', -1, 64)
		}
		if err := key.Set(&settings, typed); err != nil {
			return vf.Settings{}, problem.Input(key.Name+": "+err.Error(), "")
		}
	}
	return settings, nil
}
