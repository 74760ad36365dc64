// Package plural counts things in words.
package plural

import "fmt"

// Count writes "1 step" and "2 steps".
func Count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
