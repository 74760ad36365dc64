package firmware

import "testing"

func FuzzSettings(f *testing.F) {
	f.Add("*  NUM_OF_VFS 0 4 8\nRO * SRIOV_EN False(0) True(1) True(1)\r\n LINK_TYPE_P2 ETH(2)\n")
	f.Add("sriov_en=True")
	f.Add("LINK_TYPE_P1=2")
	f.Add("NUM_OF_VFS = 08")
	f.Fuzz(func(t *testing.T, text string) {
		for _, setting := range parse(text) {
			if !known.MatchString(setting.Name) || setting.NextBoot == "" {
				t.Errorf("got %+v", setting)
			}
		}
		name, value, err := ParseAssignment(text)
		if err != nil {
			return
		}
		if sameName, sameValue, err := ParseAssignment(name + "=" + value); err != nil || sameName != name || sameValue != value {
			t.Errorf("%s=%s became %s=%s, %v", name, value, sameName, sameValue, err)
		}
		if read := parse(name + " " + value); len(read) != 1 || read[0].NextBoot != value {
			t.Errorf("%s=%s reads back as %+v", name, value, read)
		}
	})
}
