package config

import "layover/mqtt/auth"

// Office says how the gateway treats the sites that connect to it.
type Office struct {
	// Declared says that the file has an [office] table. Sites can connect without one.
	Declared bool
	Prefix   auth.SitePrefix
}

func readOffice(root table) Office {
	t := root.table("office")
	office := Office{Declared: root.has("office"), Prefix: auth.DefaultSitePrefix}
	if !t.has("prefix") {
		return office
	}
	var err error
	office.Prefix, err = auth.ParseSitePrefix(t.text("prefix"))
	if err != nil {
		t.fail("prefix", "%v", err)
	}
	return office
}
