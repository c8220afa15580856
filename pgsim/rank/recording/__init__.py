"""What a rank writes to the record about itself."""
