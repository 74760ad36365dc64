package policy

import (
	"slices"
	"testing"

	"hydra/vf"
)

func TestAddressesInAnyUsualSpelling(t *testing.T) {
	for _, text := range []string{
		"02:00:0a:bc:de:0f", "02-00-0A-BC-DE-0F", "0200.0abc.de0f", "0x02000ABCDE0F", " 02000abcde0f ", "2:0:a:bc:de:f", "02000a-bcde0f",
	} {
		if mac, err := ParseMAC(text); mac != "02:00:0a:bc:de:0f" {
			t.Errorf("%q: got %q, %v", text, mac, err)
		}
	}
	for _, text := range []string{"0c42:a103:0065:8f2e", "0x0C42A10300658F2E", "0c:42:a1:03:00:65:8f:2e"} {
		if guid, err := ParseGUID(text); guid != "0c:42:a1:03:00:65:8f:2e" {
			t.Errorf("%q: got %q, %v", text, guid, err)
		}
	}
	for _, text := range []string{
		"", "02:00:0a:bc:de", "02:00:0a:bc:de:0g", "020:00:a:bc:de:0f", "01:00:5e:00:00:01", "ff:ff:ff:ff:ff:ff", "000000000000",
	} {
		if mac, err := ParseMAC(text); err == nil {
			t.Errorf("%q was taken as %s", text, mac)
		}
	}
	for _, text := range []string{"0x0000000000000000", "ffff:ffff:ffff:ffff", "02:00:0a:bc:de:0f"} {
		if guid, err := ParseGUID(text); err == nil {
			t.Errorf("%q was taken as %s", text, guid)
		}
	}
}

func TestRates(t *testing.T) {
	for text, want := range map[string]int{
		"500": 500, "500M": 500, "2.5G": 2500, "10 Gb/s": 10000, "1gbit": 1000, "0": 0, "1GB": -1, "0.5": -1, "-1": -1, "1e3": -1,
	} {
		if got, err := parseRate(text); (err != nil) != (want < 0) || got != max(want, 0) {
			t.Errorf("%q: got %d, %v", text, got, err)
		}
	}
}

func TestRanges(t *testing.T) {
	want := []string{"02:00:00:00:00:ff", "02:00:00:00:01:00"}
	for _, text := range []string{
		"02:00:00:00:00:ff..02:00:00:00:01:00", "02-00-00-00-00-FF-02-00-00-00-01-00", "0200.0000.00ff - 0200.0000.0100",
	} {
		if r, err := ParseMACRange(text); !slices.Equal(slices.Collect(r.All()), want) || !r.Contains(want[1]) {
			t.Errorf("%q: got %v, %v", text, r, err)
		}
	}
	if r, _ := ParseMACRange("02:ff:ff:ff:ff:fe"); len(slices.Collect(r.All())) != 2 {
		t.Errorf("%v runs into multicast", r)
	}
	for _, text := range []string{"02:00:00:00:00:02..02:00:00:00:00:01", "02:00:00:00:00:00..04:00:00:00:00:00", "02:00:00:00:00:00.."} {
		if r, err := ParseMACRange(text); err == nil {
			t.Errorf("%q was taken as %v", text, r)
		}
	}
}

func TestRemovingAVLANRemovesItsTag(t *testing.T) {
	got := Applied(vf.Settings{VLAN: new(5), QoS: new(3), VLANProtocol: new("802.1ad"), Trust: new(true)}, vf.Settings{VLAN: new(0)})
	if Consistent(got) != nil || !*got.Trust {
		t.Errorf("got %+v", got)
	}
}

func FuzzParseMACRange(f *testing.F) {
	f.Add("02-00-00-00-00-FF-02-00-00-00-01-00")
	f.Fuzz(func(t *testing.T, text string) {
		if r, err := ParseMACRange(text); err == nil {
			if again, _ := ParseMAC(r.Last); again != r.Last || r.Last < r.First {
				t.Errorf("%q became %v", text, r)
			}
		}
	})
}
