"""The demo's generated pairs in xBD's layout."""

from groundlink.api.demo.buildings import EVENTS, GRADES, draw_pair, write_damage_collection

__all__ = ["EVENTS", "GRADES", "draw_pair", "write_damage_collection"]
