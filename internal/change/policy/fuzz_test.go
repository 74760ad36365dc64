package policy

import (
	"encoding/json"
	"net"
	"strings"
	"testing"
	"unicode"

	"hydra/vf"
)

func FuzzValues(f *testing.F) {
	for _, text := range []string{
		"100", "none", "Yes", "802.1AD", "follow", "2.5 Gbit/s", "2:0:0:0:0:1", "0200.0000.0001", "0x0200000000000001",
		"0xfffffffffffffffe", "0200:0000:0000:00fe..0200:0000:0000:0101",
	} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		for _, key := range Keys {
			var settings, again vf.Settings
			if err := key.Set(&settings, text); err != nil {
				if settings != again || strings.ContainsFunc(err.Error(), unicode.IsControl) {
					t.Errorf("%s: got %+v, %q", key.Name, settings, err)
				}
				continue
			}
			stored, _ := json.Marshal(settings)
			_, value, _ := strings.Cut(string(stored), ":")
			err := key.Set(&again, strings.Trim(value, `"}`))
			if same, _ := json.Marshal(again); err != nil || string(same) != string(stored) {
				t.Errorf("%s became %s, %v", stored, same, err)
			}
		}
		for length, parse := range map[int]func(string) (string, error){6: ParseMAC, 8: ParseGUID} {
			if address, err := parse(text); err == nil {
				if bytes, _ := net.ParseMAC(address); len(bytes) != length || bytes.String() != address {
					t.Errorf("accepted %q", address)
				}
			}
			addresses, _ := parseRange(text, parse)
			count := 0
			for address := range addresses.All() {
				if _, err := parse(address); err != nil || !addresses.Contains(address) {
					t.Errorf("%v yields %s: %v", addresses, address, err)
				}
				count++
				if count == 4 {
					break
				}
			}
		}
	})
}
