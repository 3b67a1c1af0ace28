"""Reading the labels of TFRecords that anyone wrote."""
