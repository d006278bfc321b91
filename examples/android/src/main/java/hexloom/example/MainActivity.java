package hexloom.example;

import android.app.Activity;
import android.os.Bundle;
import android.view.Gravity;
import android.widget.TextView;

public class MainActivity extends Activity {
    static {
        System.loadLibrary("example");
    }

    private static native String devices();

    @Override
    protected void onCreate(Bundle state) {
        super.onCreate(state);
        TextView view = new TextView(this);
        view.setGravity(Gravity.CENTER);
        setContentView(view);
        // Opening the NPU runs its self-test, which the main thread should not wait for.
        new Thread(() -> {
            String text = devices();
            runOnUiThread(() -> view.setText(text));
        }).start();
    }
}
