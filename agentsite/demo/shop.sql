-- Made-up data for the demo.
CREATE TABLE customers (id INTEGER PRIMARY KEY, name TEXT NOT NULL);
CREATE TABLE orders (
    id INTEGER PRIMARY KEY,
    customer_id INTEGER NOT NULL REFERENCES customers,
    item TEXT NOT NULL,
    total REAL NOT NULL,
    status TEXT NOT NULL,
    ordered_on TEXT NOT NULL
);
INSERT INTO customers VALUES (1, 'Corner Café'), (2, 'Harbour Bakery'), (3, 'Hilltop Hostel');
INSERT INTO orders VALUES
    (7, 1, 'Cast-iron skillet', 39.00, 'shipped', '2026-12-18'),
    (12, 2, 'Proofing baskets, set of 6', 54.50, 'delivered', '2026-11-30'),
    (23, 3, 'Electric kettle', 32.90, 'processing', '2026-12-21'),
    (42, 1, 'Glass teapot', 27.50, 'delivered', '2026-12-10'),
    (43, 2, 'Stand mixer', 349.00, 'delivered', '2026-12-11'),
    (44, 3, 'Enamel mugs, set of 12', 66.00, 'shipped', '2026-12-19');
