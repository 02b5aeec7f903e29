package auth

import (
	"errors"
	"regexp"
	"strings"
)

var siteName = regexp.MustCompile(`^[A-Za-z0-9._-]{1,64}$`)

// CheckSiteName says why name cannot be a site's, if it cannot. A name that passes is safe as a topic level.
func CheckSiteName(name string) error {
	if !siteName.MatchString(name) {
		return errors.New("a site's name must be 1 to 64 ASCII letters, digits, dots, dashes and underscores")
	}
	if name == "." || name == ".." { // which a URL's path cannot hold
		return errors.New(`a site's name cannot be "." or ".."`)
	}
	return nil
}

// SitePrefix is where an office puts each site's topics. The zero value is no prefix.
type SitePrefix string

// DefaultSitePrefix is the prefix of an office that sets none.
const DefaultSitePrefix SitePrefix = "sites/" + sitePlaceholder + "/"

const (
	sitePlaceholder = "{site}"
	maxSitePrefix   = 256
)

// ParseSitePrefix reads a prefix. It accepts only those under which no two sites share a topic.
func ParseSitePrefix(text string) (SitePrefix, error) {
	const example = `, as in "` + string(DefaultSitePrefix) + `"`
	fixed := strings.Replace(text, sitePlaceholder, "", 1)
	switch {
	case text == "":
	case len(text) > maxSitePrefix:
		return "", errors.New("a prefix may be at most 256 bytes long")
	case strings.Count(text, sitePlaceholder) != 1 || strings.ContainsAny(fixed, "{}"):
		return "", errors.New("a prefix must have {site} once, and no other placeholder" + example)
	case !strings.Contains("/"+text+"/", "/"+sitePlaceholder+"/"):
		return "", errors.New("{site} must be a whole level" + example)
	case !strings.HasSuffix(text, "/"):
		return "", errors.New("a prefix must end with a slash" + example)
	case strings.ContainsAny(text, "+#\x00") || strings.HasPrefix(text, "$"):
		return "", errors.New("a prefix cannot start with $, or have +, # or NUL in it")
	}
	return SitePrefix(text), nil
}

// For gives the text that starts each of a site's topics.
func (p SitePrefix) For(site string) string {
	return strings.Replace(string(p), sitePlaceholder, site, 1)
}

// ForSite returns the rights of an invited site. The ACL file is checked first. Where it does not decide, the site may read
// and write everything under its prefix. A nil ACL grants nothing here, and nor does an empty prefix.
func (a *ACL) ForSite(site, clientID string, prefix SitePrefix) *Rights {
	rights := &Rights{}
	if a != nil {
		rights = a.For(site, clientID)
	}
	if prefix != "" {
		// With "#" alone, the filter would also match the level above.
		rights.groups[2] = []rule{{access: read | write, filter: prefix.For(site) + "+/#"}}
	}
	return rights
}
