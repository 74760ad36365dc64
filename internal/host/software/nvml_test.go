package software

import (
	"strings"
	"testing"
	"time"
)

func TestNVMLMayCrashOrHang(t *testing.T) {
	for _, test := range []struct {
		script, want string
		timeout      time.Duration
	}{
		{"kill -SEGV $$", "crashed", time.Minute},
		{"exec sleep 60", "did not answer", time.Millisecond},
		{`echo '{"unknown": "absent"}'`, "absent", time.Minute},
	} {
		if got := nvmlFrom(t.Context(), test.timeout, "sh", "-c", test.script); !strings.Contains(got.Unknown, test.want) {
			t.Errorf("%s: got %+v", test.script, got)
		}
	}
}
