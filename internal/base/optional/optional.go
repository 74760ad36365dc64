// Package optional reads values that are nil when unknown or not set.
package optional

// Or returns what value points to, or fallback if value is nil.
func Or[T any](value *T, fallback T) T {
	if value == nil {
		return fallback
	}
	return *value
}
